//! Serves HTTP, and closes the connections that have gone quiet.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::{Domain, Socket, Type};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tower_service::Service;

/// For the head of the next request. A load balancer reuses an idle connection for up to a minute.
const MAX_IDLE_TIME: Duration = Duration::from_secs(62);
const BACKLOG: i32 = 1024;

/// `[::]` takes both families, and stands for `0.0.0.0` on a machine without IPv6.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let is_any = address.is_ipv6() && address.ip().is_unspecified();
    let socket = match Socket::new(Domain::for_address(address), Type::STREAM, None) {
        Err(_) if is_any => return listen(([0; 4], address.port()).into()),
        socket => socket?,
    };
    if is_any {
        socket.set_only_v6(false)?;
    }
    // Connections inherit it. It ends those whose client has stopped reading.
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(MAX_IDLE_TIME))?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// After `close`, it returns once the open requests are answered.
pub async fn serve(mut listener: impl Listener, router: Router, close: CancellationToken) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            (stream, _) = listener.accept() => drop(connections.spawn(answer(stream, router.clone(), close.clone()))),
            Some(_) = connections.join_next() => {}
            () = close.cancelled() => break,
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    close: CancellationToken,
) {
    let service = service_fn(move |request| router.clone().call(request));
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(MAX_IDLE_TIME);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    if close.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

#[cfg(test)]
mod tests {
    use axum::extract::Request;
    use axum::routing::any;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::api::body;

    #[tokio::test]
    async fn the_unspecified_ipv6_address_takes_ipv4_clients_too() {
        let listener = listen("[::]:0".parse().unwrap()).unwrap();
        let port = listener.local_addr().unwrap().port();
        let client = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        assert_eq!(listener.accept().await.unwrap().1.port(), client.local_addr().unwrap().port());
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_is_closed_if_it_is_silent_idle_or_stops_halfway() {
        let read = async |request: Request| body::read(request, body::MAX_BYTES).await;
        for (sent, status) in [
            ("", ""),
            ("GET / HTTP/1.1\r\nHost:", ""),
            ("GET / HTTP/1.1\r\nHost: a\r\n\r\n", "HTTP/1.1 200"),
            ("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{", "HTTP/1.1 408"),
        ] {
            let (mut client, server) = tokio::io::duplex(4096);
            tokio::spawn(answer(
                server,
                Router::new().route("/", any(read)),
                CancellationToken::new(),
            ));
            client.write_all(sent.as_bytes()).await.unwrap();
            let mut received = String::new();
            let reading = client.read_to_string(&mut received);
            tokio::time::timeout(2 * MAX_IDLE_TIME, reading).await.expect(sent).unwrap();
            assert!(received.starts_with(status), "{sent}: {received}");
        }
    }
}
