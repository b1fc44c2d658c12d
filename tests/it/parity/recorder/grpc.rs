//! Unary gRPC over one connection, with messages as plain bytes.

use h2::RecvStream;
use h2::client::SendRequest;
use h2::server::SendResponse;
use prost::bytes::Bytes;
use tokio::net::UnixStream;
use tonic::codegen::http::{HeaderMap, Request, Response};

const CONTENT_TYPE: &str = "application/grpc";
const OK: u8 = 0;
const UNIMPLEMENTED: u8 = 12;
/// A flag for compression, and the length.
const PREFIX_BYTES: usize = 5;

/// Answers the calls whose path starts with `served`, until the connection ends or `last` is called.
/// Any other, and one that `answer` has no message for, is refused as not implemented.
pub async fn serve<F: Future<Output = Option<Vec<u8>>> + Send + 'static>(
    stream: UnixStream,
    served: &str,
    last: &str,
    answer: impl Fn(String, Vec<u8>) -> F + Send + Sync + Clone + 'static,
) {
    let mut connection = h2::server::handshake(stream).await.unwrap();
    while let Some(Ok((request, reply))) = connection.accept().await {
        let (path, answer) = (request.uri().path().to_owned(), answer.clone());
        if path == last {
            return;
        }
        let is_served = path.starts_with(served);
        tokio::spawn(async move {
            let mut response = None;
            if is_served {
                response = answer(path, receive(request.into_body()).await?).await;
            }
            respond(reply, response).ok()
        });
    }
}

fn respond(mut reply: SendResponse<Bytes>, message: Option<Vec<u8>>) -> Result<(), h2::Error> {
    let head = Response::builder().header("content-type", CONTENT_TYPE).body(()).unwrap();
    let mut body = reply.send_response(head, false)?;
    if let Some(message) = &message {
        body.send_data(framed(message), false)?;
    }
    let status = if message.is_some() { OK } else { UNIMPLEMENTED };
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", u16::from(status).into());
    body.send_trailers(trailers)
}

#[derive(Clone)]
pub struct Client(SendRequest<Bytes>);

impl Client {
    pub async fn new(stream: UnixStream) -> Self {
        let (sender, connection) = h2::client::handshake(stream).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    /// `None` if the call fails.
    pub async fn call(&self, path: &str, message: &[u8]) -> Option<Vec<u8>> {
        let head = Request::post(format!("http://plugin{path}"))
            .header("content-type", CONTENT_TYPE)
            .header("te", "trailers");
        let mut sender = self.0.clone().ready().await.ok()?;
        let (response, mut body) = sender.send_request(head.body(()).unwrap(), false).ok()?;
        body.send_data(framed(message), true).ok()?;
        receive(response.await.ok()?.into_body()).await
    }
}

fn framed(message: &[u8]) -> Bytes {
    [&[0], &u32::try_from(message.len()).unwrap().to_be_bytes()[..], message].concat().into()
}

async fn receive(mut body: RecvStream) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = body.data().await {
        let chunk = chunk.ok()?;
        body.flow_control().release_capacity(chunk.len()).ok()?;
        bytes.extend(chunk);
    }
    bytes.get(PREFIX_BYTES..).map(Vec::from)
}
