//! The description of one route, as it is put together.

use axum::http::{HeaderName, StatusCode};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value as Json, json};

use crate::api::problem;

pub struct Operation<'a> {
    path: &'static str,
    /// Collects the named schemas of all answers.
    schemas: &'a mut SchemaGenerator,
    json: Json,
}

impl<'a> Operation<'a> {
    pub(super) fn new(path: &'static str, schemas: &'a mut SchemaGenerator, json: Json) -> Self {
        Self { path, schemas, json }
    }

    pub(super) fn into_json(self) -> Json {
        self.json
    }

    /// It refers to no other, since a type may be read more loosely than it is written.
    pub fn request_schema<T: JsonSchema>(&self) -> Json {
        let settings = SchemaSettings::draft2020_12().with(|it| it.inline_subschemas = true);
        settings.into_generator().subschema_for::<T>().into()
    }

    pub fn takes(&mut self, required: bool, schema: Json) {
        let content = json!({ "application/json": { "schema": schema } });
        self.json["requestBody"] = json!({ "required": required, "content": content });
        self.refuses(413, "The body is too large.");
    }

    pub fn parameter(&mut self, place: &str, name: &str, required: bool, mut schema: Json) {
        let mut parameter = json!({ "name": name, "in": place, "required": required });
        if let Some(about) = schema.as_object_mut().and_then(|it| it.remove("description")) {
            parameter["description"] = about;
        }
        parameter["schema"] = schema;
        match &mut self.json["parameters"] {
            Json::Array(parameters) => parameters.push(parameter),
            none => *none = json!([parameter]),
        }
    }

    /// No path has more than one.
    pub(super) fn path_parameter(&mut self, schema: Json) {
        let name = self.path.split(['{', '}']).nth(1).unwrap_or_default();
        self.parameter("path", name, true, schema);
    }

    /// One for each field of `object`.
    pub(super) fn query_parameters(&mut self, object: &Json) {
        for (name, schema) in object["properties"].as_object().into_iter().flatten() {
            let required =
                object["required"].as_array().is_some_and(|it| it.contains(&json!(name)));
            self.parameter("query", name, required, without_null(schema.clone()));
        }
    }

    /// A second meaning of a status is added to the first.
    pub fn answers(&mut self, status: u16, meaning: &str) {
        let about = &mut self.response(status)["description"];
        *about = match about.as_str() {
            Some(known) if known.contains(meaning) => return,
            Some(known) => format!("{known} {meaning}").into(),
            None => meaning.into(),
        };
    }

    pub fn gives(&mut self, status: u16, media_type: &str, schema: Json) {
        let name = StatusCode::from_u16(status).ok().and_then(|it| it.canonical_reason());
        self.answers(status, name.unwrap_or_default());
        self.response(status)["content"][media_type]["schema"] = schema;
    }

    pub fn gives_json<T: JsonSchema>(&mut self, status: u16) {
        let schema = self.schemas.subschema_for::<T>();
        self.gives(status, "application/json", schema.into());
    }

    pub fn sets(&mut self, status: u16, header: HeaderName, value: &str) {
        self.response(status)["headers"][header.as_str()] =
            json!({ "required": true, "schema": { "type": "string", "const": value } });
    }

    pub(super) fn refuses(&mut self, status: u16, meaning: &str) {
        let schema = self.schemas.subschema_for::<problem::Document>();
        self.answers(status, meaning);
        self.response(status)["content"][problem::MEDIA_TYPE]["schema"] = schema.into();
    }

    /// Whatever reads the store may.
    pub(super) fn may_fail(&mut self) {
        self.refuses(500, "The daemon failed, or cannot read what is stored.");
        self.refuses(503, "The database does not answer.");
    }

    fn response(&mut self, status: u16) -> &mut Json {
        &mut self.json["responses"][status.to_string()]
    }
}

/// A URL cannot say null; it leaves the parameter out.
fn without_null(mut schema: Json) -> Json {
    if let Some([only, _null]) = schema["type"].as_array().map(Vec::as_slice) {
        schema["type"] = only.clone();
    }
    if let Some(Json::Array(words)) = schema.get_mut("enum") {
        words.retain(|word| !word.is_null());
    }
    schema
}
