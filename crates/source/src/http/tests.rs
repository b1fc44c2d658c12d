use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::thread::JoinHandle;

use super::*;
use crate::hosts::{Api, Host, Project};

/// Gives these answers in turn, then returns the requests.
fn serve(answers: Vec<String>) -> (Url, JoinHandle<Vec<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/file", listener.local_addr().unwrap()).parse().unwrap();
    let answer = move |answer: String| {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        stream.write_all(answer.as_bytes()).unwrap();
        request.join("\n")
    };
    (url, thread::spawn(move || answers.into_iter().map(answer).collect()))
}

fn answer(status: u16, header: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{header}\r\n\r\n{body}")
}

fn client() -> Client {
    Client::new(&Environment::new())
}

#[test]
fn a_download_starts_again_after_each_passing_fault() {
    let (url, server) = serve(vec![
        answer(429, "retry-after: 0", ""),
        answer(200, "content-length: 99", "a longer part"),
        answer(503, "retry-after: 0", ""),
        answer(200, "content-length: 5", "whole"),
    ]);
    let (file, mut last) = (tempfile::NamedTempFile::new().unwrap(), (0, None));
    client().download(&url, None, file.path(), &mut |done, total| last = (done, total)).unwrap();
    assert_eq!(std::fs::read_to_string(file.path()).unwrap(), "whole");
    assert_eq!((last, server.join().unwrap().len()), ((5, Some(5)), 4));
}

#[test]
fn a_token_follows_a_redirect_only_within_its_origin() {
    let (other, second) = serve(vec![answer(200, "content-length: 2", "ok")]);
    let away = answer(302, &format!("location: {other}"), "");
    let (url, first) = serve(vec![answer(307, "location: /near", ""), away]);
    let document = client().get(&url, Some("hush")).unwrap();
    assert_eq!((document.url, document.body), (other, b"ok".to_vec()));
    assert!(first.join().unwrap().iter().all(|request| request.contains("Bearer hush")));
    assert!(!second.join().unwrap().concat().contains("hush"));
}

#[test]
fn the_login_of_an_address_is_sent_decoded() {
    let (plain, server) = serve(vec![answer(200, "content-length: 0", "")]);
    let url = plain.as_str().replace("//", "//me:a%2Fb@").parse().unwrap();
    client().get(&url, None).unwrap();
    assert!(
        server.join().unwrap()[0].contains(&format!("Basic {}", BASE64_STANDARD.encode("me:a/b")))
    );
}

#[test]
fn an_error_names_the_cause_and_no_secret() {
    let table = [
        (1, answer(404, "a: b", ""), "answered 404 Not Found"),
        (4, answer(500, "retry-after: 0", ""), "500 Internal Server Error (tried 4 times)"),
        (1, answer(200, "content-length: 99999999", ""), "larger than the limit of 16 MiB"),
        (11, answer(302, "location: /file", ""), "redirects too many times"),
        (1, answer(302, "location: file:///hush", ""), "not a valid http or https address"),
    ];
    for (times, answer, expected) in table {
        let (plain, server) = serve(vec![answer; times]);
        let url = format!("{plain}?key=hush").replace("//", "//me:hush@").parse().unwrap();
        let error = client().get(&url, Some("hush")).err().unwrap().to_string();
        assert!(error.starts_with(&format!("cannot get {plain}: ")), "{error}");
        assert!(error.ends_with(expected) && !error.contains("hush"), "{error}");
        server.join().unwrap();
    }
}

#[test]
fn a_download_a_state_and_a_git_hosts_answer_each_have_a_limit() {
    let (url, _) = serve(vec![answer(200, "content-length: 9999999999", ""); 3]);
    let file = tempfile::NamedTempFile::new().unwrap();
    let download = client().download(&url, None, file.path(), &mut |_, _| ());
    let backend = Client::for_state(&Environment::new(), TlsConfig::default(), HeaderMap::new());
    let state = backend.get(&url, None).map(drop);
    let project = Project { host: Host::GitHub, api_url: url, path: "ops/infra".into() };
    let comment = Api::new(&project, "hush", None, Environment::new()).unwrap().find_comment(1, "");
    for (error, mib) in [
        (download.unwrap_err().to_string(), 2048),
        (state.unwrap_err().to_string(), 256),
        (comment.unwrap_err().to_string(), 32),
    ] {
        assert!(error.ends_with(&format!("larger than the limit of {mib} MiB")), "{error}");
    }
}

#[test]
fn a_server_chooses_the_pause_up_to_a_limit() {
    let table =
        [("2", 2000), ("999", 30_000), ("Fri, 01 Jan 2100 00:00:00 GMT", 30_000), ("", 1000)];
    for (text, expected) in table {
        let status = StatusCode::TOO_MANY_REQUESTS;
        let cause = Cause::Status { status, retry_after: pause_asked_for(text) };
        assert_eq!(pause(&cause, 3).as_millis(), expected, "{text}");
    }
}

#[test]
fn a_download_that_trickles_for_ever_meets_the_deadline_once() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/file", listener.local_addr().unwrap()).parse().unwrap();
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream.write_all(answer(200, "content-length: 999999", "").as_bytes()).unwrap();
        while stream.write_all(b"x").is_ok() {
            thread::sleep(Duration::from_millis(100));
        }
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    let client = Client::within(&Environment::new(), Duration::from_secs(2));
    let error = client.download(&url, None, file.path(), &mut |_, _| ()).unwrap_err();
    assert!(error.attempts == 1 && error.to_string().contains("timeout"), "{error}");
}
