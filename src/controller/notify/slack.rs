//! A notice as a Slack message.
//!
//! Whatever others wrote goes into `plain_text`, which Slack does not format, and is escaped too.

use serde_json::{Value as Json, json};

use crate::report::printable;
use crate::settings::Event;
use crate::store::NoticedUnmanaged;
use crate::store::approvals::Approval;
use crate::store::{Notice, NoticedDrift, NoticedRun};

/// Slack refuses a message with a longer text in a section. Bytes are never fewer than characters.
const MAX_SECTION_BYTES: usize = 3000;
const MAX_OBJECTS: usize = 20;

pub fn message(notice: &Notice) -> Json {
    let Notice { event, stack, about, .. } = notice;
    // A stack's name has no markup, and leaves room within a header's 150 characters.
    let subject =
        about.repository.as_ref().map_or(stack.clone(), |it| format!("The repository {it}"));
    let title = match event {
        Event::DriftFound => format!("Drift found in {stack}"),
        Event::DriftGone => format!("Drift gone from {stack}"),
        Event::UnplannedChange => format!("A change in {stack} that no plan would undo"),
        Event::UnmanagedFound => format!("{stack} has found unmanaged objects"),
        Event::ApprovalNeeded => format!("{stack} needs approval"),
        Event::Failure => format!("{subject} has failed"),
        Event::Recovery => format!("{subject} has recovered"),
    };
    let plain = |text: &str| json!({ "type": "plain_text", "text": text, "emoji": false });
    let texts = [
        about.reason.clone(),
        about.drift.as_ref().map(drift),
        about.unmanaged.as_deref().map(unmanaged),
        about.run.as_ref().map(run),
        about.approval.as_ref().map(approval),
    ];
    let texts = texts.into_iter().flatten().filter(|text| !text.trim().is_empty());
    let sections = texts.map(|text| json!({ "type": "section", "text": plain(&fitted(&text)) }));
    let header = json!({ "type": "header", "text": plain(&title) });
    // The address comes from the settings and from safe names.
    let link = about.url.as_ref().map(|url| {
        json!({ "type": "section", "text": { "type": "mrkdwn", "text": format!("<{}|Open in aplomb>", fitted(url)) } })
    });
    let blocks = Json::from_iter([header].into_iter().chain(sections).chain(link));
    json!({ "text": title, "mrkdwn": false, "blocks": blocks })
}

fn approval(approval: &Approval) -> String {
    let given = approval.answers.iter().map(ToString::to_string);
    Vec::from_iter([approval.outstanding()].into_iter().chain(given)).join("\n")
}

fn drift(drift: &NoticedDrift) -> String {
    let lines = drift.objects.iter().take(MAX_OBJECTS).map(|object| {
        let line = format!("{} {} {}", object.address, object.kind, object.attributes.join(", "));
        printable(format!("{} {}", line.trim_end(), object.attribution.phrase()).trim_end())
    });
    let more =
        (drift.count > MAX_OBJECTS).then(|| format!("and {} more", drift.count - MAX_OBJECTS));
    let open = format!("Objects with drift now: {}", drift.open);
    [open].into_iter().chain(lines).chain(more).collect::<Vec<_>>().join("\n")
}

fn unmanaged(objects: &[NoticedUnmanaged]) -> String {
    let lines = objects
        .iter()
        .take(MAX_OBJECTS)
        .map(|it| printable(&format!("{} {} {}", it.kind, it.id, it.name)));
    Vec::from_iter(lines).join("\n")
}

fn run(run: &NoticedRun) -> String {
    let mut text = format!("Run {}", run.id);
    text.extend(run.summary.counts().map(|counts| format!(": {counts}")));
    if let (Some(commit), Some(author), Some(subject)) = (&run.commit, &run.author, &run.subject) {
        text += &format!("\nCommit {commit:.8} by {author}: {subject}");
    }
    text
}

/// Escaped, and cut between whole escapes.
fn fitted(text: &str) -> String {
    let visible = text.lines().map(printable).collect::<Vec<_>>().join("\n");
    let mut fitted = String::new();
    for character in visible.chars() {
        let before = fitted.len();
        match character {
            '&' => fitted.push_str("&amp;"),
            '<' => fitted.push_str("&lt;"),
            '>' => fitted.push_str("&gt;"),
            other => fitted.push(other),
        }
        if fitted.len() + '…'.len_utf8() > MAX_SECTION_BYTES {
            fitted.truncate(before);
            fitted.push('…');
            break;
        }
    }
    fitted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_escaped_and_cut_to_what_slack_takes() {
        let table = [
            ("<!here> &lt;\n\u{202e}x".to_owned(), "&lt;!here&gt; &amp;lt;\n\\u202ex".to_owned()),
            ("&".repeat(1000), "&amp;".repeat(599) + "…"),
            ("é".repeat(2000), "é".repeat(1498) + "…"),
        ];
        for (text, expected) in table {
            assert_eq!(fitted(&text), expected);
        }
    }
}
