//! The messages of `proto/`, and the method that takes each request.

include!(concat!(env!("OUT_DIR"), "/provider.rs"));

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Five,
    Six,
}

pub trait Call: prost::Message + 'static {
    type Response: prost::Message + Default + 'static;
    /// The method's name in protocol 6, which messages and metrics use for both.
    const NAME: &'static str;

    fn path(protocol: Protocol) -> &'static str;
    fn diagnostics(response: &Self::Response) -> &[Diagnostic];
}

macro_rules! calls {
    ($($request:ident -> $response:ident: $five:literal, $six:literal;)*) => {$(
        impl Call for $request {
            type Response = $response;
            const NAME: &'static str = $six;

            fn path(protocol: Protocol) -> &'static str {
                match protocol {
                    Protocol::Five => concat!("/tfplugin5.Provider/", $five),
                    Protocol::Six => concat!("/tfplugin6.Provider/", $six),
                }
            }

            fn diagnostics(response: &$response) -> &[Diagnostic] {
                &response.diagnostics
            }
        }
    )*};
}

calls! {
    SchemaRequest -> SchemaResponse: "GetSchema", "GetProviderSchema";
    ValidateConfigRequest -> ValidateConfigResponse: "PrepareProviderConfig", "ValidateProviderConfig";
    ConfigureRequest -> DiagnosticsResponse: "Configure", "ConfigureProvider";
    ValidateResourceRequest -> DiagnosticsResponse: "ValidateResourceTypeConfig", "ValidateResourceConfig";
    ValidateDataRequest -> DiagnosticsResponse: "ValidateDataSourceConfig", "ValidateDataResourceConfig";
    UpgradeRequest -> UpgradeResponse: "UpgradeResourceState", "UpgradeResourceState";
    ReadRequest -> ReadResponse: "ReadResource", "ReadResource";
    PlanRequest -> PlanResponse: "PlanResourceChange", "PlanResourceChange";
    ApplyRequest -> ApplyResponse: "ApplyResourceChange", "ApplyResourceChange";
    ReadDataRequest -> ReadDataResponse: "ReadDataSource", "ReadDataSource";
    IdentitySchemasRequest -> IdentitySchemasResponse: "GetResourceIdentitySchemas", "GetResourceIdentitySchemas";
    UpgradeIdentityRequest -> UpgradeIdentityResponse: "UpgradeResourceIdentity", "UpgradeResourceIdentity";
    ListRequest -> ListedObject: "ListResource", "ListResource";
    ImportRequest -> ImportResponse: "ImportResourceState", "ImportResourceState";
    MoveRequest -> MoveResponse: "MoveResourceState", "MoveResourceState";
    ValidateEphemeralRequest -> DiagnosticsResponse: "ValidateEphemeralResourceConfig", "ValidateEphemeralResourceConfig";
    OpenRequest -> OpenResponse: "OpenEphemeralResource", "OpenEphemeralResource";
    RenewRequest -> RenewResponse: "RenewEphemeralResource", "RenewEphemeralResource";
    CloseRequest -> DiagnosticsResponse: "CloseEphemeralResource", "CloseEphemeralResource";
}

impl Call for FunctionRequest {
    type Response = FunctionResponse;
    const NAME: &'static str = "CallFunction";

    fn path(protocol: Protocol) -> &'static str {
        match protocol {
            Protocol::Five => "/tfplugin5.Provider/CallFunction",
            Protocol::Six => "/tfplugin6.Provider/CallFunction",
        }
    }

    /// A function's failure is part of its answer.
    fn diagnostics(_: &FunctionResponse) -> &[Diagnostic] {
        &[]
    }
}
