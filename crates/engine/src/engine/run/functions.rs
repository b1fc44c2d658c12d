//! Providers' functions, made callable from expressions.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tokio::runtime::{Handle, RuntimeFlavor};

use super::{Done, Run};
use crate::engine::program::ProvidedFunction;
use crate::lang::functions::{Environment, Function, FunctionError, Param};
use crate::module::addr::ModulePath;
use crate::provider::{Parameter, Provider};

impl Run<'_> {
    /// For each module that calls a provider's function or expects a newer release. The providers
    /// start now, because evaluation cannot wait for that.
    pub(super) async fn module_environments(&self) -> Done<HashMap<ModulePath, Environment>> {
        let mut environments = HashMap::new();
        for module in self.program.root.with_descendants() {
            let (functions, expects_newer) =
                (self.program.functions.get(&module.path), module.expects_newer);
            if functions.is_none() && !expects_newer {
                continue;
            }
            let mut provided = BTreeMap::new();
            for (name, function) in functions.into_iter().flatten() {
                let provider = self.context.providers.unconfigured(&function.source).await;
                provided.insert(
                    name.to_string(),
                    callable(name, function.clone(), provider.map_err(|error| self.fail(error))?),
                );
            }
            environments.insert(
                module.path.clone(),
                Environment {
                    provided: Arc::new(provided),
                    expects_newer,
                    ..self.environment.clone()
                },
            );
        }
        Ok(environments)
    }
}

fn callable(full_name: &str, function: ProvidedFunction, provider: Arc<dyn Provider>) -> Function {
    let ProvidedFunction { name, signature, .. } = function;
    let (params, variadic): (Vec<_>, _) =
        (signature.parameters.iter().map(param).collect(), signature.variadic.as_ref().map(param));
    let callable = Function::new(full_name, params, signature.returns.clone(), move |args| {
        let parameters = signature.parameters.iter().chain(signature.variadic.iter().cycle());
        if args
            .values
            .iter()
            .zip(parameters)
            .any(|(value, parameter)| !value.is_wholly_known() && !parameter.allows_unknown)
        {
            return Ok(args.unknown());
        }
        let runtime = Handle::try_current()
            .ok()
            .filter(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread);
        let runtime = runtime
            .ok_or_else(|| FunctionError::new("a provider cannot be called from this thread"))?;
        tokio::task::block_in_place(|| {
            runtime.block_on(provider.call(&name, &signature, args.values))
        })
    });
    variadic.into_iter().fold(callable.may_return_null(), Function::variadic)
}

fn param(parameter: &Parameter) -> Param {
    let param = Param::new(&parameter.name, parameter.ty.clone()).sees_unknown().sees_untyped();
    if parameter.allows_null { param.nullable() } else { param }
}
