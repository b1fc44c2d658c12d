//! Running the provisioners of an object.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::time::Duration;

use tokio::process::Command;

use super::Event;
use super::applier::Applier;
use crate::engine::instance_context::InstanceContext;
use crate::engine::program::Provisioning;
use crate::engine::run::{Done, EvalScope};
use crate::lang::{Diagnostic, Severity};
use crate::module::addr::ObjectAddr;
use crate::module::blocks::ProvisionerKind;
use crate::provider::command::{self, CommandError, Until};
use crate::provider::identity_token;
use crate::provider::ssh;
use crate::value::Value;

const LINES_IN_ERROR: usize = 20;
/// Of one command's output, only this much of the start is shown. A line counts as 100 bytes or more.
const MAX_HEAD_BYTES: usize = 256 << 10;
const MAX_TAIL_LINES: usize = 200;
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
            self.run.check(provisioner.check(&settings))?;
            let connection =
                provisioner.connection.as_ref().map(|it| scope.fill(it)).transpose()?;
            let mut output = Output::new(self, object, !settings.deep_marks().is_empty());
            let result = match provisioner.kind {
                ProvisionerKind::LocalExec => self.execute(&settings, &mut output).await,
                _ => self.execute_remotely(&settings, connection.as_ref(), &mut output).await,
            };
            output.finish();
            if let Err(failure) = result {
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
        let timeout = context.operation_timeout.of_command();
        let interrupted = async {
            context.interrupt.cancelled().await;
            tokio::time::sleep(GRACE).await;
        };
        match tokio::time::timeout(timeout, interrupted).await {
            Ok(()) => "the run was cancelled".to_owned(),
            Err(_) => format!("it did not end within {timeout:?}, the operation timeout"),
        }
    }

    async fn execute(&self, settings: &Value, output: &mut Output<'_>) -> Result<(), Diagnostic> {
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
        command.env_clear().envs(
            identity_token::filled_in(self.run.context.environment).map_err(Diagnostic::error)?,
        );
        let sandbox = self.run.context.sandbox;
        if let Some(sandbox) = sandbox {
            sandbox.set_variables(command.as_std_mut());
        }
        command.envs(own.filter_map(|(name, value)| Some((&**name, value.as_str()?))));

        if settings.field("quiet").and_then(Value::as_bool) != Some(true) {
            output.announce(&format!("running: {script}"));
        }
        let keep = |line: &[u8]| output.add(line);
        match command::run(command, sandbox, &[], Until::OutputCloses, keep, self.out_of_time())
            .await
        {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => {
                Err(Diagnostic::error(format!("the provisioner's command failed with {status}"))
                    .with_output(output.tail()))
            }
            Err(CommandError::Aborted { mut why, had_exited }) => {
                if had_exited {
                    why += "; it had exited, but a process that it started kept its output open";
                }
                Err(Diagnostic::error(format!("the provisioner's command was killed: {why}"))
                    .with_output(output.tail()))
            }
            Err(CommandError::Io(error)) => Err(Diagnostic::error(format!(
                "the provisioner's command could not be run: {error}"
            ))),
        }
    }

    async fn execute_remotely(
        &self,
        settings: &Value,
        connection: Option<&Value>,
        output: &mut Output<'_>,
    ) -> Result<(), Diagnostic> {
        let (context, folder) = (self.run.context, &self.run.program.folder);
        let connection = connection
            .ok_or_else(|| Diagnostic::error("the provisioner needs a `connection` block"))?;
        if !settings.is_wholly_known() || !connection.is_wholly_known() {
            return Err(Diagnostic::error("the provisioner's settings are not known"));
        }
        let home = context.sandbox.and_then(|it| it.home.clone());
        let home = home.or_else(|| context.environment.get(OsStr::new("HOME")).map(Into::into));
        let task = ssh::Task::of(settings, folder, home.as_deref()).map_err(Diagnostic::error)?;
        let target = ssh::Target::of(connection, context.environment).map_err(Diagnostic::error)?;
        // Errors name the user and the host.
        let is_secret =
            |name: &&str| connection.field(name).is_some_and(|it| !it.deep_marks().is_empty());
        let hides_target = ["host", "user", "bastion_host", "bastion_user"].iter().any(is_secret);
        if !hides_target {
            output.announce(&format!("connecting to {target}"));
        }
        let result = ssh::run(
            target,
            task,
            context.sandbox.cloned(),
            |line| output.add(line),
            self.out_of_time(),
        )
        .await;
        result.map_err(|error| match hides_target || output.is_hidden {
            true => Diagnostic::error(error.without_details()),
            false => Diagnostic::error(error).with_output(output.tail()),
        })
    }
}

/// What one provisioner says, as far as that is shown.
struct Output<'a> {
    tell: Box<dyn Fn(&str) + Send + Sync + 'a>,
    is_hidden: bool,
    room: usize,
    tail: VecDeque<String>,
    /// How many lines have come since there was no more room.
    untold: usize,
}

impl<'a> Output<'a> {
    fn new(applier: &'a Applier<'_>, object: &'a ObjectAddr, is_hidden: bool) -> Self {
        let tell = move |line: &str| {
            (applier.observer)(Event::Provisioner {
                object,
                line: &applier.run.context.secrets.hide_in_output(line),
            })
        };
        if is_hidden {
            tell("(the output is hidden, because the provisioner's settings hold a secret)");
        }
        Self {
            tell: Box::new(tell),
            is_hidden,
            room: MAX_HEAD_BYTES,
            tail: VecDeque::new(),
            untold: 0,
        }
    }

    fn announce(&self, line: &str) {
        if !self.is_hidden {
            (self.tell)(line);
        }
    }

    fn add(&mut self, line: &[u8]) {
        if self.is_hidden {
            return;
        }
        let line = String::from_utf8_lossy(line).trim_end().to_owned();
        if self.room > 0 {
            (self.tell)(&line);
            self.room = self.room.saturating_sub(line.len().max(100));
            if self.room == 0 {
                (self.tell)("(the output is too long, so only its end will follow)");
            }
        } else {
            self.untold += 1;
        }
        self.tail.push_back(line);
        self.tail.drain(..self.tail.len().saturating_sub(MAX_TAIL_LINES));
    }

    fn finish(&self) {
        if self.untold > MAX_TAIL_LINES {
            (self.tell)(&format!("({} lines are left out)", self.untold - MAX_TAIL_LINES));
        }
        self.last(self.untold).for_each(|line| (self.tell)(line));
    }

    fn tail(&self) -> String {
        Vec::from_iter(self.last(LINES_IN_ERROR)).join("\n")
    }

    fn last(&self, count: usize) -> impl Iterator<Item = &str> {
        self.tail.range(self.tail.len().saturating_sub(count)..).map(String::as_str)
    }
}
