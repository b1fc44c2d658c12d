//! The dashboard without a browser: plain requests with a session's cookie.

use std::collections::BTreeMap;

use ureq::http::Request;

use super::client::{Answer, Daemon};

pub struct Visit<'a> {
    pub daemon: &'a Daemon,
    pub cookie: String,
}

impl<'a> Visit<'a> {
    pub fn stranger(daemon: &'a Daemon) -> Self {
        Self { daemon, cookie: String::new() }
    }

    #[track_caller]
    pub fn signed_in(daemon: &'a Daemon, token: &str) -> Self {
        let answer = Self::stranger(daemon).post("/sign-in", &[("token", token)], &[]);
        assert_eq!(answer.status, 303, "{}", answer.text);
        Self { daemon, cookie: answer.header("set-cookie").split(';').next().unwrap().to_owned() }
    }

    pub fn get(&self, path: &str) -> Answer {
        let request = Request::get(format!("{}{path}", self.daemon.url));
        self.daemon.run(request.header("Cookie", &self.cookie).header("Accept", "text/html"), "")
    }

    pub fn post(&self, path: &str, fields: &[(&str, &str)], headers: &[(&str, &str)]) -> Answer {
        let own =
            [("Cookie", &*self.cookie), ("Content-Type", "application/x-www-form-urlencoded")];
        let request = Request::post(format!("{}{path}", self.daemon.url));
        let request =
            own.iter().chain(headers).fold(request, |it, (name, value)| it.header(*name, *value));
        let body =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        self.daemon.run(request.header("Connection", "close"), &body)
    }

    pub fn csrf(&self) -> String {
        let page = self.get("/").text;
        page.split("name=\"csrf\" value=\"").nth(1).unwrap().split('"').next().unwrap().to_owned()
    }

    /// Every page that links lead to from the first, by address. No link may be broken.
    #[track_caller]
    pub fn all_pages(&self) -> BTreeMap<String, String> {
        let (mut pages, mut next) = (BTreeMap::new(), vec!["/".to_owned()]);
        while let Some(path) = next.pop() {
            pages.entry(path).or_insert_with_key(|path| {
                let Answer { status, text, .. } = self.get(path);
                assert_eq!(status, 200, "{path}: {text}");
                let links =
                    text.split(" href=\"/").skip(1).filter_map(|it| it.split(['"', '#']).next());
                next.extend(links.map(|link| format!("/{}", link.replace("&amp;", "&"))));
                text
            });
        }
        pages
    }
}
