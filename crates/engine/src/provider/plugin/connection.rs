//! gRPC to one plugin process.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Response, Status};
use tonic_prost::ProstCodec;

use super::process::{Memory, Process, Program};
use super::tls::Connector;
use super::values;
use super::wire::{ApplyRequest, Call, Nothing, Protocol, SchemaRequest};
use crate::lang::Diagnostic;
use crate::module::addr::ProviderSource;
use crate::provider::OperationTimeout;
use crate::provider::Pace;
use crate::provider::Reply;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(60);
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(2);
/// The most that the provider SDKs send.
const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// Told of each call: the provider, the method, and whether it went without an error.
pub type CallObserver = Arc<dyn Fn(&ProviderSource, &'static str, bool) + Send + Sync>;

type Answer<C> = Result<Result<<C as Call>::Response, Status>, Duration>;

pub struct Connection {
    /// What messages call the provider.
    pub name: String,
    pub protocol: Protocol,
    source: ProviderSource,
    observer: Option<CallObserver>,
    operation_timeout: OperationTimeout,
    client: Grpc<Channel>,
    process: Process,
}

impl Connection {
    pub async fn open(
        name: String,
        source: &ProviderSource,
        program: Program,
        observer: Option<CallObserver>,
        operation_timeout: OperationTimeout,
    ) -> Result<Self, Diagnostic> {
        let command = &program.command;
        let path = Path::new(command.get_program()).display().to_string();
        let folder = command.get_current_dir().unwrap_or(Path::new(".")).display().to_string();
        let failed = |cause: String| {
            Diagnostic::error(format!("{name} did not start"))
                .detail(format!("{path}, run in {folder}: {}", cause.trim_end()))
        };
        let (process, handshake) =
            Process::start(program, HANDSHAKE_DEADLINE).await.map_err(failed)?;
        let connected = async {
            let socket = handshake.socket.clone();
            match handshake.certificate.clone() {
                Some(certificate) => {
                    let endpoint = Endpoint::from_static("http://localhost")
                        .connect_timeout(HANDSHAKE_DEADLINE);
                    endpoint.connect_with_connector(Connector { socket, certificate }).await
                }
                None => {
                    let endpoint = Endpoint::from_shared(format!("unix://{socket}"))?;
                    endpoint.connect_timeout(HANDSHAKE_DEADLINE).connect().await
                }
            }
        };
        let channel = connected.await.map_err(|cause| {
            failed(format!("its socket cannot be reached: {}", root_cause(&cause)))
        })?;
        let client = Grpc::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        tokio::spawn(discard_prints(client.clone()));
        Ok(Self {
            name,
            protocol: handshake.protocol,
            source: source.clone(),
            observer,
            operation_timeout,
            client,
            process,
        })
    }

    /// The reply has a value whenever the provider answered, even with errors.
    pub async fn call<C: Call>(&self, request: C) -> Reply<C::Response> {
        self.reply::<C>(self.in_time(request).await).await
    }

    /// As [`Connection::call`], but a provider that predates the call gives an empty answer.
    pub async fn call_if_served<C: Call>(&self, request: C) -> Reply<C::Response> {
        match self.in_time(request).await {
            Ok(Err(status)) if status.code() == Code::Unimplemented => {
                Reply::ok(Default::default())
            }
            answer => self.reply::<C>(answer).await,
        }
    }

    /// For a call whose answer is a stream. The next part is taken once `pace` has returned.
    pub async fn stream<C: Call>(
        &self,
        request: C,
        pace: &Pace<'_>,
    ) -> Result<Vec<C::Response>, Diagnostic> {
        let (mut client, deadline) =
            (self.client.clone(), deadline(C::NAME, self.operation_timeout));
        let (mut all, path) = (Vec::new(), PathAndQuery::from_static(C::path(self.protocol)));
        let opening = async {
            client.ready().await.map_err(|cause| Status::from_error(cause.into()))?;
            client
                .server_streaming(
                    Request::new(request),
                    path,
                    ProstCodec::<C, C::Response>::default(),
                )
                .await
        };
        let end = match timeout(deadline, opening).await {
            Ok(Ok(mut parts)) => loop {
                match timeout(deadline, parts.get_mut().message()).await {
                    Ok(Ok(Some(part)))
                        if C::diagnostics(&part).iter().any(|it| it.severity == 1) =>
                    {
                        break Ok(Ok(part));
                    }
                    Ok(Ok(Some(part))) => all.push(part),
                    other => break other.map(|it| it.map(Option::unwrap_or_default)),
                }
                pace().await;
            },
            other => other.map(|it| it.map(|_| Default::default())),
        };
        self.reply::<C>(end.map_err(|_| deadline)).await.answer().map(|_| all)
    }

    /// Gives up on the call at its deadline, which is then the error. The provider sees it cancelled.
    async fn in_time<C: Call>(&self, request: C) -> Answer<C> {
        let deadline = deadline(C::NAME, self.operation_timeout);
        timeout(deadline, self.unary(C::path(self.protocol), request)).await.map_err(|_| deadline)
    }

    async fn reply<C: Call>(&self, answer: Answer<C>) -> Reply<C::Response> {
        let reply = match answer {
            Ok(Ok(response)) => Reply {
                problems: C::diagnostics(&response).iter().map(values::problem).collect(),
                value: Some(response),
            },
            Err(deadline) => Reply::failed(
                Diagnostic::error(format!(
                    "{} did not answer {} within {deadline:?}",
                    self.name,
                    C::NAME
                ))
                .detail("a longer operation timeout gives it more time"),
            ),
            Ok(Err(status)) => Reply::failed(self.no_answer(C::NAME, &status).await),
        };
        if let Some(observer) = &self.observer {
            observer(&self.source, C::NAME, !reply.has_errors());
        }
        reply
    }

    /// A provider that refuses simply finishes its calls, so the answer does not matter.
    pub async fn interrupt(&self) {
        let path = match self.protocol {
            Protocol::Five => "/tfplugin5.Provider/Stop",
            Protocol::Six => "/tfplugin6.Provider/StopProvider",
        };
        let _ = self.unary::<_, Nothing>(path, Nothing {}).await;
    }

    pub async fn close(&self) {
        // The plugin drops the connection without answering.
        let shutdown = self.unary::<_, Nothing>("/plugin.GRPCController/Shutdown", Nothing {});
        if timeout(SHUTDOWN_DEADLINE, shutdown).await.is_ok() {
            self.process.wait().await;
        }
        self.process.kill();
    }

    pub fn memory(&self) -> Memory {
        self.process.memory().unwrap_or_default()
    }

    pub fn kill(&self) {
        self.process.kill();
    }

    async fn unary<In, Out>(&self, path: &'static str, request: In) -> Result<Out, Status>
    where
        In: prost::Message + 'static,
        Out: prost::Message + Default + 'static,
    {
        let mut client = self.client.clone();
        client.ready().await.map_err(|cause| Status::from_error(cause.into()))?;
        let path = PathAndQuery::from_static(path);
        let codec = ProstCodec::default();
        client.unary(Request::new(request), path, codec).await.map(Response::into_inner)
    }

    async fn no_answer(&self, method: &str, status: &Status) -> Diagnostic {
        let name = &self.name;
        match self.process.exit_report().await {
            Some((exit, output)) => {
                Diagnostic::error(format!("{name} ended before it answered {method} ({exit})"))
                    .detail(output)
            }
            None => Diagnostic::error(format!("{name} did not answer {method}")).detail(format!(
                "{:?}: {}",
                status.code(),
                status.message()
            )),
        }
    }
}

impl<T: Default> Reply<T> {
    /// The response, or its first error.
    pub(super) fn answer(self) -> Result<T, Diagnostic> {
        let mut diagnostics = self.problems.into_iter().map(|problem| problem.diagnostic);
        diagnostics.find(Diagnostic::is_error).map_or(Ok(self.value.unwrap_or_default()), Err)
    }
}

/// Once a plugin serves, what it prints goes to this stream, and it blocks if nobody reads that.
/// A panic still goes to its standard error.
async fn discard_prints(mut client: Grpc<Channel>) -> Option<()> {
    client.ready().await.ok()?;
    let path = PathAndQuery::from_static("/plugin.GRPCStdio/StreamStdio");
    let codec = ProstCodec::<Nothing, Nothing>::default();
    let prints = client.server_streaming(Request::new(Nothing {}), path, codec).await;
    let mut prints = prints.ok()?.into_inner();
    loop {
        prints.message().await.ok()??;
    }
}

/// A call that changes nothing gets a quarter of the time, as long as that leaves it a minute.
fn deadline(method: &str, operation_timeout: OperationTimeout) -> Duration {
    let usual = operation_timeout.of_command();
    match method {
        ApplyRequest::NAME => operation_timeout.of_apply(),
        // It is part of starting.
        SchemaRequest::NAME => HANDSHAKE_DEADLINE.max(usual / 4),
        _ => usual.min(Duration::from_secs(60)).max(usual / 4),
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
