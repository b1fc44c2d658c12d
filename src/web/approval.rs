//! On a run's page: who has answered, who still can, and the visitor's own answer.

use maud::{Markup, html};

use super::parts::{ago, count, sentence, visible};
use super::session::Visitor;
use crate::api::problem::Problem;
use crate::api::{App, runs};
use crate::store::approvals::{self, Approval};
use crate::store::{Role, Run, RunId, RunStatus, StackRecord};

pub struct ApprovalView {
    approval: Approval,
    may_reject: bool,
    /// Why the visitor cannot approve.
    obstacle: Option<String>,
}

impl ApprovalView {
    pub async fn load(
        app: &App,
        visitor: &Visitor,
        stack: &StackRecord,
        run: RunId,
    ) -> Result<Self, Problem> {
        let (rule, answers) =
            (runs::approval_rule(app, stack), approvals::of_run(&app.store, run).await?);
        let may_reject = visitor.caller.may(Role::Approver, &stack.name);
        let obstacle = match may_reject {
            true => answers.admit(&rule, &visitor.caller.principal).err().map(|it| it.to_string()),
            false => Some("approving takes the role `approver`".into()),
        };
        Ok(Self { approval: answers.summary(&rule), may_reject, obstacle })
    }

    /// For a run that waits. Both buttons are in one form, so that they share the comment.
    pub fn actions(&self, visitor: &Visitor, run: &Run) -> Markup {
        let destroys =
            run.summary.as_ref().and_then(|summary| usize::try_from(summary.destroy?).ok());
        let approve = format!("/runs/{}/approve", run.id);
        let fields = html! {
            // Enter in the comment presses the first button, which must decide nothing.
            button disabled hidden {}
            input name="comment" maxlength="1000" aria-label="Comment" placeholder="Comment (optional)";
            button { "Reject" }
            @match (&self.obstacle, destroys) {
                (Some(_), _) => {}
                (None, Some(number @ 1..)) => details #confirm .menu {
                    summary.button.primary { "Approve…" }
                    div.panel {
                        p { "This plan destroys " strong { (count(number, "object")) } "." }
                        button.danger formaction=(approve) { "Approve, and destroy " (number) }
                    }
                },
                (None, _) => button.primary formaction=(approve) { "Approve" },
            }
        };
        html! { @if self.may_reject { div #answer { (visitor.form(&format!("/runs/{}/reject", run.id), fields)) } } }
    }

    pub fn section(&self, run: &Run) -> Markup {
        let (Self { approval, obstacle, .. }, waits) =
            (self, run.status == RunStatus::AwaitingApproval);
        html! {
            @if waits || !approval.answers.is_empty() {
                section #approval aria-label="Approval" .card {
                    @for answer in &approval.answers {
                        p { (visible(&answer.to_string())) " " span.quiet { (ago(answer.at)) } }
                    }
                    @if waits {
                        p { (sentence(&approval.outstanding())) }
                        @if let Some(obstacle) = obstacle { p.quiet { (sentence(obstacle)) } }
                    }
                }
            }
        }
    }
}
