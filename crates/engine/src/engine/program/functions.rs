//! Which provider's function a call such as `provider::aws::arn_parse` means.

use std::sync::Arc;

use super::build::Builder;
use crate::lang::Diagnostic;
use crate::lang::ast::Ident;
use crate::module::Module;
use crate::module::addr::ProviderSource;
use crate::provider::Signature;
use crate::value::Name;

#[derive(Clone)]
pub struct ProvidedFunction {
    pub source: ProviderSource,
    /// The provider's own name for it.
    pub name: Name,
    pub signature: Arc<Signature>,
}

impl Builder {
    /// `None` for any other kind of call. A function needs no configuration, so an alias, as in
    /// `provider::aws::west::arn_parse`, makes no difference.
    pub fn provided_function(
        &self,
        module: &Module,
        call: &Ident,
    ) -> Result<Option<ProvidedFunction>, Diagnostic> {
        let (["provider", local, name] | ["provider", local, _, name]) =
            call.name.split("::").collect::<Vec<_>>()[..]
        else {
            return Ok(None);
        };
        let requirement =
            module.declared.requirements.get(local).filter(|requirement| requirement.is_written);
        let undeclared = || {
            Diagnostic::error(format!("this module's `required_providers` has no `{local}`"))
                .at(&call.span)
        };
        let source = &requirement.ok_or_else(undeclared)?.source;
        let functions = self.program.schemas.get(source).map(|schema| &schema.functions);
        let signature = functions.and_then(|functions| functions.get(name)).ok_or_else(|| {
            let error =
                Diagnostic::error(format!("the provider {source} has no function `{name}`"))
                    .at(&call.span);
            error.suggest(name, functions.into_iter().flat_map(|functions| functions.keys()))
        })?;
        Ok(Some(ProvidedFunction {
            source: source.clone(),
            name: name.into(),
            signature: signature.clone(),
        }))
    }
}
