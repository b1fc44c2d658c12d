//! Stands in for a cloud: an API with one JSON object, for the sample to manage.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use parking_lot::Mutex;
use tokio::net::TcpListener;

type Object = State<Arc<Mutex<Option<String>>>>;

/// Gives its address. It serves until the program ends.
pub async fn start() -> io::Result<String> {
    let read = async |State(object): Object| object.lock().clone().ok_or(StatusCode::NOT_FOUND);
    let write =
        async |State(object): Object, body: String| object.lock().insert(body + "\n").clone();
    let router = Router::new()
        .route("/services", post(write))
        .route("/services/web", get(read).put(write))
        .with_state(Arc::default());
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(url)
}
