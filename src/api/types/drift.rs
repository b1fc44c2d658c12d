//! Records of drift.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::report::{DriftKind, DriftedAttribute};
use crate::store::hints::Attribution;
use crate::store::{DriftDetail, DriftRecord, RunId, Time};

/// An object that was changed or deleted outside aplomb.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Drift {
    /// The same as `record`.
    pub id: i64,
    #[serde(flatten)]
    pub fields: DriftFields,
}

/// An object of any stack that was changed or deleted outside aplomb.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FleetDrift {
    /// The same as `object_id`.
    pub id: Option<String>,
    #[serde(flatten)]
    pub fields: DriftFields,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DriftFields {
    /// The number of this record.
    pub record: i64,
    pub stack: String,
    pub address: String,
    /// The provider's id of the object, unless that is a secret.
    pub object_id: Option<String>,
    pub kind: DriftKind,
    pub attributes: Vec<DriftedAttribute>,
    pub detected_at: Time,
    pub resolved_at: Option<Time>,
    /// The run that undid it.
    pub corrected_by: Option<RunId>,
    #[serde(flatten)]
    pub attribution: Attribution,
    /// The branch that would keep it, while that is open.
    pub branch: Option<String>,
    /// The page of that branch's pull request.
    pub pull_request: Option<String>,
}

impl From<DriftRecord> for DriftFields {
    fn from(record: DriftRecord) -> Self {
        let DriftRecord {
            id,
            stack,
            address,
            detail,
            detected_at,
            resolved_at,
            corrected_by,
            attribution,
            branch,
            pull_request,
            ..
        } = record;
        let DriftDetail { id: object_id, kind, attributes } = detail;
        Self {
            record: id,
            stack,
            address,
            object_id,
            kind,
            attributes,
            detected_at,
            resolved_at,
            corrected_by,
            attribution,
            branch,
            pull_request,
        }
    }
}

impl From<DriftRecord> for Drift {
    fn from(record: DriftRecord) -> Self {
        Self { id: record.id, fields: record.into() }
    }
}

impl From<DriftRecord> for FleetDrift {
    fn from(record: DriftRecord) -> Self {
        Self { id: record.detail.id.clone(), fields: record.into() }
    }
}
