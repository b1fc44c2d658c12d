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
}
