//! A stack that is new here may exist elsewhere, and must not be created a second time.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use super::Job;
use crate::controller::inputs::Inputs;
use crate::module::Configuration;
use crate::module::addr::ResourceAddr;
use crate::source::git::Checkout;
use crate::store::{Predecessor, StoreError};

impl Job {
    /// What shows that the stack has a state elsewhere, which must be pushed before it is planned.
    pub(super) fn sign_of_other_state(
        &self,
        inputs: &Inputs,
        configuration: &Configuration,
        checkout: &Checkout,
    ) -> Option<String> {
        if self.claim.has_state || self.stack.new {
            return None;
        }
        let file = match inputs.workspace.as_str() {
            "default" => inputs.path.join("terraform.tfstate"),
            other => inputs.path.join(format!("terraform.tfstate.d/{other}/terraform.tfstate")),
        };
        let sign = match &configuration.root.declared.backend {
            Some(backend) if &*backend.kind == "cloud" => {
                format!("a `cloud` block at {}", backend.span)
            }
            Some(backend) => format!("the backend `{}` at {}", backend.kind, backend.span),
            None if checkout.tracked.contains(&file) => {
                format!("the state file {}", file.display())
            }
            None => return None,
        };
        Some(sign)
    }

    /// The vanished stack that a first run would create again.
    pub(super) async fn predecessor(
        &self,
        inputs: &Inputs,
        configuration: &Configuration,
    ) -> Result<Option<Predecessor>, StoreError> {
        if self.claim.has_state {
            return Ok(None);
        }
        let mut blocks = Vec::new();
        for module in configuration.root.with_descendants() {
            blocks.extend(module.declared.resources.keys().map(|resource| {
                ResourceAddr { module: module.path.clone(), resource: resource.clone() }.to_string()
            }));
        }
        let path = inputs.path.to_string_lossy();
        let old = self.controller.store.vanished_like(&inputs.repository, &path, &blocks).await?;
        Ok(old.map(|old| Predecessor { old, new: self.stack.name.clone() }))
    }

    /// What providers wrote in the working folder belongs to the state, and follows it.
    pub(super) async fn follow_rename(&self) -> Result<(), StoreError> {
        let Some(old) = &self.claim.renamed_from else { return Ok(()) };
        let settings = &self.setup.settings;
        if *old != self.stack.name
            && let Err(error) = replace(&settings.home_of(old), &settings.home_of(&self.stack.name))
        {
            tracing::warn!("the working folder of `{old}` is left behind: {error}");
        }
        self.lease.forget_rename().await
    }
}

fn replace(from: &Path, to: &Path) -> io::Result<()> {
    if !from.try_exists()? {
        return Ok(());
    }
    match fs::remove_dir_all(to) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => fs::rename(from, to),
    }
}
