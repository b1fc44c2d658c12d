//! `aplomb demo`.

mod cloud;
mod sample;

use std::net::SocketAddr;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use self::sample::{STACK, Sample};
use super::daemon::Daemon;
use super::{console, logging};
use crate::api::AdminToken;
use crate::lang::{Diagnostic, Diagnostics};
use crate::settings::{LogFormat, Settings};
use crate::store::{self, DataDir, StackStatus, Store};
use crate::web::Invitation;

const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Arguments {
    /// The IP address and port of the API; port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7373")]
    listen: SocketAddr,
}

pub async fn run(arguments: Arguments) -> Result<ExitCode, Diagnostics> {
    logging::start(LogFormat::Text)?;
    let folder = tempfile::Builder::new().prefix("aplomb-demo-").tempdir();
    let folder =
        folder.map_err(|error| Diagnostic::error(format!("cannot make a folder: {error}")))?;
    let cloud = cloud::start().await.map_err(Diagnostic::error)?;
    let sample = Sample::create(folder.path(), &cloud).map_err(Diagnostic::error)?;
    let mut settings = Settings::load(&sample.settings).map_err(Diagnostic::error)?;
    settings.listen = arguments.listen;
    let data_dir = DataDir::open(&settings.data_dir).map_err(Diagnostic::error)?;

    // A database or a token in the environment is meant for a real daemon.
    let token = AdminToken::from_file(&data_dir).map_err(Diagnostic::error)?;
    let invitation = Invitation::new().map_err(Diagnostic::error)?;
    let link = invitation.link();
    let daemon = Daemon::start(settings, &data_dir, None, token, Some(invitation)).await;
    let daemon = daemon.map_err(Diagnostic::error)?;
    let outcome = match daemon.shutdown.run_until_cancelled(converged(&daemon.store)).await {
        Some(Ok(())) => {
            console::print(&guide(folder.path(), &sample, &data_dir, daemon.address, &link))
        }
        Some(Err(error)) => Err(error),
        None => Ok(()),
    };
    if outcome.is_err() {
        daemon.shutdown.cancel();
    }
    daemon.wait().await;
    Ok(outcome.map(|()| ExitCode::SUCCESS)?)
}

async fn converged(store: &Store) -> Result<(), Diagnostic> {
    loop {
        match store::stacks::find(store, STACK).await.map_err(Diagnostic::error)? {
            Some(stack) if stack.status == StackStatus::InSync => return Ok(()),
            Some(stack) if stack.status == StackStatus::Failed => {
                let reason = stack.reason.unwrap_or_default();
                return Err(Diagnostic::error(format!("the sample did not converge: {reason}"))
                    .detail(
                        "the demo needs the providers hashicorp/local, hashicorp/random and mastercard/restapi; \
                     `make demo` installs them and points TF_CLI_CONFIG_FILE at them",
                    ));
            }
            _ => tokio::time::sleep(POLL).await,
        }
    }
}

fn guide(
    folder: &Path,
    sample: &Sample,
    data_dir: &DataDir,
    address: SocketAddr,
    link: &str,
) -> String {
    let folder = folder.display();
    let [file, clone, token] =
        [&sample.managed_file, &sample.clone, &data_dir.path().join(AdminToken::FILE)]
            .map(|path| quoted(path));
    let aplomb = std::env::current_exe().map_or("aplomb".into(), |path| quoted(&path));
    let web = format!("curl -sS --noproxy '*' {}/services/web", sample.cloud);
    format!(
        r#"
aplomb is running at http://{address}, and the stack `{STACK}` is in sync.
This link signs you in to its dashboard:

  http://{address}{link}

The sample is in {folder}. Try these in another terminal.

1. Edit a managed file, and see it put back:

    echo oops > {file}; sleep 5; cat {file}

2. Push a commit, and see it applied:

    (cd {clone} && echo "greeting = \"Hello at $(date +%T)\"" > terraform.tfvars && git commit -qam 'Change the greeting' && git push -q origin main); sleep 3; cat {file}

3. Scale a service by hand. It is scaled back, so ask to keep your change, which pushes a branch:

    {web} -X PUT -d '{{"id":"web","replicas":5}}'; sleep 5; APLOMB_URL=http://{address} APLOMB_TOKEN=$(cat {token}) {aplomb} keep {STACK} restapi_object.web

4. Merge that branch, and see your change stay:

    (cd {clone} && git fetch -q && git merge -q --no-edit $(git branch -r --no-merged) && git push -q origin main); sleep 3; {web}

5. Read the history:

    curl -sS --noproxy '*' -H "Authorization: Bearer $(cat {token})" 'http://{address}/api/v1/runs'

Ctrl-C stops the demo and removes its folder.
"#
    )
}

/// For a POSIX shell.
fn quoted(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}
