//! What sets the daemon's plans apart from OpenTofu's: nobody may look at them before they are applied.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Influences;
use crate::module::addr::{InstanceAddr, ProviderInstance};
use crate::state::{Edit, Object, Output};
use crate::value::{Name, Path, Value};

#[derive(Clone, Debug, Default)]
pub struct Unattended {
    /// It is only compared with an earlier plan, so nothing is read twice, explained or recorded.
    pub is_quick: bool,
    pub pinned: Pinned,
}

/// The values that would differ in each plan, as an earlier plan had them. They may be secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pinned {
    /// The answers of data sources, as far as the state has others. `None` without an earlier plan.
    pub answers: Option<BTreeMap<InstanceAddr, Arc<Object>>>,
    /// The places in answers that are known to be volatile.
    pub volatile: BTreeMap<InstanceAddr, BTreeSet<Path>>,
    /// What volatile functions gave in providers' configurations.
    pub providers: BTreeMap<ProviderInstance, Vec<(Path, Output)>>,
}

/// All of it is empty in a plan that is not [`Unattended`].
#[derive(Clone, Default)]
pub struct UnattendedFindings {
    /// The declared instances that the plan leaves as they are.
    pub omitted: BTreeMap<InstanceAddr, Omitted>,
    /// What it takes to make this plan again.
    pub pinned: Pinned,
    /// The places in which answers differ from the pinned ones, volatile places aside.
    pub unpinned: BTreeMap<InstanceAddr, BTreeSet<Path>>,
    /// The arguments of each provider that say where it acts, and as whom.
    pub logins: BTreeMap<ProviderInstance, Value>,
    /// The objects from which `ignore_drift` keeps a change of their configuration.
    pub ignored: BTreeSet<InstanceAddr>,
    pub influences: BTreeMap<Subject, Influences>,
    /// What an apply saves before its operations, in place of the whole refresh.
    pub saved_first: Vec<Edit>,
    /// What it saves once all of them have succeeded.
    pub saved_last: Vec<Edit>,
}

#[derive(Clone)]
pub struct Omitted {
    pub reason: OmittedBecause,
    /// What expressions see.
    pub value: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub enum OmittedBecause {
    /// The provider might have looked in another account.
    ProviderUnknown(ProviderInstance),
    /// It depends on such an instance.
    DependencyOmitted,
    /// The plan is a correction of other objects.
    NotCorrected,
}

/// Something that a plan can change.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Object(InstanceAddr),
    Output(Name),
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Object(address) => address.fmt(f),
            Self::Output(name) => write!(f, "output.{name}"),
        }
    }
}
