//! The file to which all providers of one command append their calls, a line of JSON for each
//! beginning and each end.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::OnceLock;

use prost::Message;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use uuid::Uuid;

use super::msgpack::to_json;
use super::{provider, wire};

#[derive(Serialize, Deserialize)]
pub enum Entry {
    Began(Uuid, Call),
    /// With the `id` of the object that an apply gave back.
    Ended(Uuid, Json),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Call {
    pub verb: String,
    pub type_name: String,
    /// What the process was configured with.
    pub provider: Json,
    pub config: Json,
    /// In a request for a plan, the proposed value.
    pub planned: Json,
    pub prior: Json,
    pub private: String,
}

pub struct Log {
    file: File,
    configuration: OnceLock<Json>,
}

impl Log {
    pub fn open(path: &Path) -> Self {
        let file = File::options().append(true).open(path).unwrap();
        Self { file, configuration: OnceLock::new() }
    }

    /// `None` if such calls are not logged.
    pub fn begin(&self, method: &str, request: &[u8]) -> Option<Uuid> {
        if matches!(method, "Configure" | "ConfigureProvider") {
            let config = to_json(&wire::ConfigureRequest::decode(request).unwrap().config);
            self.configuration.set(config).expect("a process was configured twice");
        }
        let (id, call) = (Uuid::new_v4(), Call::decode(method, request)?);
        let provider = self.configuration.get().cloned().unwrap_or("<not configured>".into());
        self.append(&Entry::Began(id, Call { provider, ..call }));
        Some(id)
    }

    pub fn end(&self, call: &Uuid, method: &str, response: Option<&[u8]>) {
        let applied = response.filter(|_| method == "ApplyResourceChange");
        let object = applied.map(|it| to_json(&wire::ApplyResponse::decode(it).unwrap().state));
        self.append(&Entry::Ended(*call, object.unwrap_or_default()["id"].clone()));
    }

    /// In one write, so that the lines of several processes never mix.
    fn append(&self, entry: &Entry) {
        (&self.file).write_all(format!("{}\n", json!(entry)).as_bytes()).unwrap();
    }
}

impl Call {
    /// The `name` of an object of the recorder's own.
    pub fn name(&self) -> Option<&str> {
        let mut names = [&self.config, &self.prior].into_iter().map(|it| it["name"].as_str());
        names.find_map(|name| name).filter(|_| self.type_name.starts_with(provider::TYPE_PREFIX))
    }

    fn decode(method: &str, request: &[u8]) -> Option<Self> {
        let call = |verb: &str, type_name, private: &[u8]| Self {
            verb: verb.to_owned(),
            type_name,
            private: String::from_utf8_lossy(private).into_owned(),
            ..Self::default()
        };
        Some(match method {
            "ReadResource" => {
                let it = wire::ReadRequest::decode(request).unwrap();
                Self { prior: to_json(&it.state), ..call("refresh", it.type_name, &it.private) }
            }
            "PlanResourceChange" => {
                let it = wire::PlanRequest::decode(request).unwrap();
                let [config, planned, prior] = [&it.config, &it.proposed, &it.prior].map(to_json);
                Self { config, planned, prior, ..call("plan", it.type_name, &it.private) }
            }
            "ApplyResourceChange" => {
                let it = wire::ApplyRequest::decode(request).unwrap();
                let [config, planned, prior] = [&it.config, &it.planned, &it.prior].map(to_json);
                let verb = match (prior.is_null(), planned.is_null()) {
                    (true, _) => "create",
                    (_, true) => "delete",
                    _ => "update",
                };
                Self { config, planned, prior, ..call(verb, it.type_name, &it.private) }
            }
            "ReadDataSource" => {
                let it = wire::ReadDataRequest::decode(request).unwrap();
                Self { config: to_json(&it.config), ..call("read", it.type_name, &[]) }
            }
            "OpenEphemeralResource" => {
                let it = wire::OpenRequest::decode(request).unwrap();
                Self { config: to_json(&it.config), ..call("open", it.type_name, &[]) }
            }
            "CloseEphemeralResource" => {
                let it = wire::CloseRequest::decode(request).unwrap();
                call("close", it.type_name, &it.private)
            }
            "ImportResourceState" => {
                let it = wire::ImportRequest::decode(request).unwrap();
                Self { config: json!({ "id": it.id }), ..call("import", it.type_name, &[]) }
            }
            "MoveResourceState" => {
                let it = wire::MoveRequest::decode(request).unwrap();
                let prior = serde_json::from_slice(&it.source.unwrap().json).unwrap();
                let config = json!({ "from": it.source_type_name, "version": it.source_version });
                Self { config, prior, ..call("move", it.type_name, &it.source_private) }
            }
            _ => return None,
        })
    }
}
