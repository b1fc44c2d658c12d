//! Puts together the expressions that are too long or too deep for the crate.

use super::Lowering;
use crate::lang::ast::{Conditional, Expr, ExprKind, Operator};
use crate::lang::syntax::scan::{Chain, Excerpt, Sign};
use crate::lang::{Diagnostic, Span};

impl Lowering<'_> {
    pub fn chain(&mut self, Chain { operands, signs }: Chain) -> Result<Expr, Diagnostic> {
        let start = operands.start;
        let operands = self.excerpt(&operands)?;
        let signs = signs.into_iter().map(|(sign, range)| (sign, self.input.span(range)));
        joined(operands, signs).ok_or_else(|| self.misread(start..start))
    }

    pub(super) fn excerpt(&mut self, excerpt: &Excerpt) -> Result<Vec<Expr>, Diagnostic> {
        let outer = std::mem::replace(&mut self.start, excerpt.start);
        let items = self.all(&excerpt.items);
        self.start = outer;
        items
    }
}

/// The shunting-yard algorithm. A `?` waits for its `:`, which then stands for the conditional.
fn joined(operands: Vec<Expr>, signs: impl Iterator<Item = (Sign, Span)>) -> Option<Expr> {
    let mut operands = operands.into_iter();
    let (mut done, mut waiting) = (Vec::new(), Vec::<(Sign, Span)>::new());
    for (sign, span) in signs {
        if !matches!(sign, Sign::Not | Sign::Negate) {
            done.push(operands.next()?);
            // Conditionals group from the right, and everything else from the left.
            let least = if sign == Sign::Question { strength(sign) + 2 } else { strength(sign) };
            while let Some(earlier) = waiting.pop_if(|(earlier, _)| strength(*earlier) >= least) {
                apply(earlier, &mut done)?;
            }
        }
        if sign == Sign::Colon {
            waiting.pop();
        }
        waiting.push((sign, span));
    }
    done.push(operands.next()?);
    waiting.into_iter().rev().try_for_each(|sign| apply(sign, &mut done))?;
    done.pop()
}

fn strength(sign: Sign) -> u8 {
    use Operator::*;
    match sign {
        Sign::Question => 0,
        Sign::Colon => 1,
        Sign::Binary(Or) => 2,
        Sign::Binary(And) => 3,
        Sign::Binary(Equal | NotEqual) => 4,
        Sign::Binary(Less | LessOrEqual | Greater | GreaterOrEqual) => 5,
        Sign::Binary(Add | Subtract) => 6,
        Sign::Binary(Multiply | Divide | Modulo) => 7,
        Sign::Not | Sign::Negate => 8,
    }
}

fn apply((sign, place): (Sign, Span), done: &mut Vec<Expr>) -> Option<()> {
    let last = done.pop()?;
    let end = last.span.clone();
    let (start, kind) = match sign {
        Sign::Not => (place, ExprKind::Not(Box::new(last))),
        Sign::Negate => (place, ExprKind::Negate(Box::new(last))),
        Sign::Binary(operator) => {
            let left = done.pop()?;
            (left.span.clone(), ExprKind::Binary(Box::new(left), operator, Box::new(last)))
        }
        Sign::Colon => {
            let (then, condition) = (done.pop()?, done.pop()?);
            let start = condition.span.clone();
            let parts = Conditional { condition, then, otherwise: last };
            (start, ExprKind::Conditional(Box::new(parts)))
        }
        Sign::Question => return None,
    };
    done.push(Expr { kind, span: start.to(&end) });
    Some(())
}
