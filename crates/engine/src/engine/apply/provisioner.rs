//! Running the `local-exec` provisioners of an object.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::process::Command;

use super::Event;
use super::applier::Applier;
use crate::engine::instance_context::InstanceContext;
use crate::engine::program::Provisioning;
use crate::engine::run::{Done, EvalScope};
use crate::lang::{Diagnostic, Severity};
use crate::module::addr::ObjectAddr;
use crate::provider::command::{self, CommandError, Until};
use crate::value::Value;

const LINES_IN_ERROR: usize = 20;
/// Of one command's output, no more is shown or logged. A line counts as 100 bytes or more.
const MAX_SHOWN_BYTES: usize = 1 << 20;
/// How long a command may go on after its run was cancelled.
const GRACE: Duration = Duration::from_secs(10);

impl Applier<'_> {
    /// Runs the block's provisioners for a creation or a deletion, in order.
    pub async fn provision(
        &self,
        provisioners: &[Provisioning],
        scope: EvalScope<'_>,
        subject: &InstanceContext<'_>,
        on_destroy: bool,
    ) -> Done {
        let object = subject.addr;
        for provisioner @ Provisioning { form, .. } in
            provisioners.iter().filter(|it| it.on_destroy == on_destroy)
        {
            let mut settings = scope.fill(form)?;
            // `terraform_data` copies a secret `input` to its `output` without the mark.
            if let Some((_, this)) =
                scope.this.filter(|_| subject.instance.block.source.is_built_in())
                && form.uses().traversals.iter().any(|used| &**used.root == "self")
            {
                settings = settings.with_marks(this.deep_marks());
            }
            if let Err(failure) = self.execute(&settings, object).await {
                let severity =
                    if provisioner.may_fail { Severity::Warning } else { Severity::Error };
                self.run.check(
                    Diagnostic { severity, ..failure.at(&provisioner.span).about(object) }.into(),
                )?;
            }
        }
        Ok(())
    }

    /// Returns when a command that starts now must end, and says why.
    async fn out_of_time(&self) -> String {
        let context = self.run.context;
        let timeout = context.operation_timeout;
        let interrupted = async {
            context.interrupt.cancelled().await;
            tokio::time::sleep(GRACE).await;
        };
        match tokio::time::timeout(timeout, interrupted).await {
            Ok(()) => "the run was cancelled".to_owned(),
            Err(_) => format!("it did not end within {timeout:?}, the operation timeout"),
        }
    }

    async fn execute(&self, settings: &Value, object: &ObjectAddr) -> Result<(), Diagnostic> {
        let text = |name| settings.field(name).and_then(Value::as_str).unwrap_or_default();
        let script = text("command");
        if script.is_empty() || !settings.is_wholly_known() {
            return Err(Diagnostic::error("the provisioner's command is empty or not known"));
        }
        let interpreter: Vec<_> = settings
            .field("interpreter")
            .into_iter()
            .flat_map(Value::children)
            .filter_map(Value::as_str)
            .collect();
        let (program, arguments) = interpreter.split_first().unwrap_or((&"/bin/sh", &["-c"]));
        let own = settings.field("environment").and_then(Value::fields).into_iter().flatten();
        let mut command = Command::new(program);
        command
            .args(arguments)
            .arg(script)
            .current_dir(self.run.program.folder.join(text("working_dir")));
        command.env_clear().envs(self.run.context.environment);
        let sandbox = self.run.context.sandbox;
        if let Some(sandbox) = sandbox {
            sandbox.set_variables(command.as_std_mut());
        }
        command.envs(own.filter_map(|(name, value)| Some((&**name, value.as_str()?))));

        let tell = |line: &str| {
            (self.observer)(Event::Provisioner {
                object,
                line: &self.run.context.secrets.hide(line),
            });
        };
        let hidden = !settings.deep_marks().is_empty();
        if hidden {
            tell("(the output is hidden, because the provisioner's settings hold a secret)");
        } else if settings.field("quiet").and_then(Value::as_bool) != Some(true) {
            tell(&format!("running: {script}"));
        }
        let (mut tail, mut room) = (VecDeque::new(), MAX_SHOWN_BYTES);
        let keep = |line: &[u8]| {
            if !hidden {
                let line = String::from_utf8_lossy(line).trim_end().to_owned();
                if room > 0 {
                    tell(&line);
                    room = room.saturating_sub(line.len().max(100));
                    if room == 0 {
                        tell("(the rest of the output is left out, because it is too long)");
                    }
                }
                tail.push_back(line);
                tail.drain(..tail.len().saturating_sub(LINES_IN_ERROR));
            }
        };
        match command::run(command, sandbox, &[], Until::OutputCloses, keep, self.out_of_time())
            .await
        {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => {
                Err(Diagnostic::error(format!("the provisioner's command failed with {status}"))
                    .detail(Vec::from(tail).join("\n")))
            }
            Err(CommandError::Aborted { mut why, had_exited }) => {
                if had_exited {
                    why += "; it had exited, but a process that it started kept its output open";
                }
                Err(Diagnostic::error(format!("the provisioner's command was killed: {why}"))
                    .detail(Vec::from(tail).join("\n")))
            }
            Err(CommandError::Io(error)) => Err(Diagnostic::error(format!(
                "the provisioner's command could not be run: {error}"
            ))),
        }
    }
}
