//! `aplomb login` and `aplomb logout`.
//!
//! The command makes its own secret, and the browser only vouches for the hash of that. So it works
//! over SSH too, and no secret is ever in an address.

use std::io::{IsTerminal, stderr};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use ureq::http::Method;

use super::api::{Api, daemon_url};
use super::{Output, logins};
use crate::api::auth;
use crate::api::types::Me;
use crate::lang::Diagnostic;
use crate::web::{COMMAND_LINE_PATH, SSO_START_PATH};

const MAX_WAIT: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_secs(1);

pub fn login(output: Output) -> Result<(), Diagnostic> {
    let (base, secret) = (daemon_url()?, auth::new_token().map_err(Diagnostic::error)?);
    let (api, hash) = (Api::new(base.clone(), &secret)?, auth::hash(&secret));
    if api.status_of_page(SSO_START_PATH)? == 404 {
        return Err(Diagnostic::error(format!("the daemon at {base} has no single sign-on"))
            .detail("Set APLOMB_TOKEN to a token, or add `[sso]` to its settings."));
    }
    let page =
        api.page(&format!("{COMMAND_LINE_PATH}?key={}", BASE64_URL_SAFE_NO_PAD.encode(hash)));
    eprintln!("Open {page}\nand type the code {}", auth::login_code(&hash));
    if stderr().is_terminal() {
        let opener = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
        // Without a browser here, the person opens the address elsewhere.
        let _ = Command::new(opener)
            .arg(&page)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
    }
    let deadline = Instant::now() + MAX_WAIT;
    let me: Me = loop {
        thread::sleep(POLL);
        match api.at(&["me"]).get() {
            Ok(me) => break me,
            Err(trouble) if !trouble.is_unauthorized && !trouble.is_transient => {
                return Err(trouble.into());
            }
            Err(_) if Instant::now() > deadline => {
                return Err(Diagnostic::error("nobody has typed the code in time"));
            }
            Err(_) => {}
        }
    };
    logins::store(&base, Some(secret))?;
    let mut lines = vec![format!("Signed in to {base} as {}.", me.name)];
    lines.extend(me.grants.iter().map(|it| format!("  {} on {}", it.role, it.stacks)));
    output.lines(&me, lines)
}

pub fn logout(output: Output) -> Result<(), Diagnostic> {
    let base = daemon_url()?;
    let secret = logins::find(&base)?
        .ok_or_else(|| Diagnostic::error(format!("not signed in to {base}")))?;
    // The secret is kept while it may be valid, so that this can be tried again.
    Api::new(base.clone(), &secret)?.at(&["me", "logout"]).send(Method::POST, &[])?;
    logins::store(&base, None)?;
    output.lines(
        &serde_json::json!({ "url": base.to_string() }),
        vec![format!("Signed out of {base}.")],
    )
}
