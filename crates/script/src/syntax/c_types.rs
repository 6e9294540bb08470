//! The conversions that C makes in a header's comparisons and choices, where the types follow from the text.

use super::{CInteger, Expression, Form};

impl CInteger {
    pub fn common(self, other: Self) -> Self {
        Self::ALL.into_iter().rfind(|kind| [self, other].contains(kind)).unwrap_or(self)
    }
}

impl Expression {
    /// `None` if it depends on a name or a cast.
    pub fn c_type(&self) -> Option<CInteger> {
        match &self.form {
            Form::Number(_, kind) => Some(*kind),
            Form::SizeOf(_) | Form::OffsetOf(..) => Some(CInteger::UNSIGNED_LONG),
            Form::CArithmetic("<<" | ">>", Some(only), _) | Form::CArithmetic(_, None, only) => only.c_type(),
            Form::CArithmetic(_, Some(one), other) | Form::If(_, one, Some(other)) => {
                Some(one.c_type()?.common(other.c_type()?))
            }
            _ => None,
        }
    }
}

/// Gives each of the two the type that they have in common, by adding to it a zero of the other's.
pub(super) fn balanced(one: Expression, other: Expression) -> [Box<Expression>; 2] {
    let kinds = [other.c_type(), one.c_type()];
    let convert = |(operand, kind): (Expression, Option<CInteger>)| {
        let Some(kind) = kind.filter(|&kind| kind != CInteger::INT) else { return Box::new(operand) };
        let origin = operand.origin;
        let zero = Expression { form: Form::Number(0, kind), origin };
        Box::new(Expression { form: Form::CArithmetic("+", Some(operand.into()), zero.into()), origin })
    };
    [(one, kinds[0]), (other, kinds[1])].map(convert)
}
