//! Calls of macros, and their parameters.

use std::hash::BuildHasher;

use routine::Origin;
use rustc_hash::FxBuildHasher;

use super::Compiler;
use super::values::Value;
use super::variables::Scope;
use crate::refusal::{Outcome, refuse};
use crate::syntax::{Expression, Form, Macro};

const MAX_MACRO_DEPTH: usize = 64;

impl<'a> Compiler<'a> {
    /// The script's name for a map that a macro may know by another.
    pub(super) fn map_name(&self, name: &str) -> String {
        self.scopes[self.scope].maps.iter().find(|(inner, _)| *inner == name).map_or(name, |(_, outer)| outer).into()
    }

    /// If `name` is a macro's parameter, runs `inside` on the argument, in the scope where that was written.
    pub(super) fn with_argument<T>(
        &mut self,
        name: &str,
        inside: impl FnOnce(&mut Self, &'a Expression) -> T,
    ) -> Option<T> {
        let scope = &self.scopes[self.scope];
        let (argument, caller) = (scope.expressions.iter().find(|(parameter, _)| *parameter == name)?.1, scope.caller);
        let own = std::mem::replace(&mut self.scope, caller);
        let result = inside(self, argument);
        self.scope = own;
        Some(result)
    }

    /// The expression in hand, and the script's calls of macros that lead to it.
    pub(super) fn expansion(&self) -> Vec<Origin> {
        let scopes = std::iter::successors(Some(&self.scopes[self.scope]), |scope| Some(&self.scopes[scope.caller]));
        let calls = scopes.map_while(|scope| scope.call).filter(|call| call.source != self.script.tree.prelude);
        let mut origins: Vec<_> = [self.code.origin].into_iter().chain(calls).collect();
        origins.dedup();
        origins
    }

    /// Says why no macro of this name takes the arguments.
    pub(super) fn refuse_call<T>(&self, name: &str, namesakes: &[Macro]) -> Outcome<T> {
        let forms: Vec<_> = namesakes.iter().map(|it| format!("{name}({})", it.parameters.join(", "))).collect();
        self.refuse(
            format!("these arguments do not match {}", forms.join(" or ")),
            "give one for each parameter: a variable for one with $, and a map for one with @",
        )
    }

    pub(super) fn expand(
        &mut self,
        name: &str,
        definition: &'a Macro,
        arguments: &'a [Expression],
        origin: Origin,
    ) -> Outcome<Value> {
        if self.scopes.len() > MAX_MACRO_DEPTH {
            return self.refuse(
                format!("the macro `{name}` recurses, or macros nest more than {MAX_MACRO_DEPTH} deep"),
                "use a bounded loop instead",
            );
        } else if let Some((map, origin)) = &definition.stray_map {
            return refuse(
                *origin,
                format!("the macro `{name}` uses {map}, and is not given it"),
                "add it to the parameters",
            );
        }
        let path = FxBuildHasher.hash_one((self.scopes[self.scope].path, origin));
        let mut scope = Scope::default();
        (scope.caller, scope.path, scope.call) = (self.scope, path, Some(origin));
        for (parameter, argument) in definition.parameters.iter().zip(arguments) {
            match (parameter.as_bytes()[0], &argument.form) {
                (b'@', Form::Map(map, None)) => scope.maps.push((parameter, self.map_name(map))),
                (b'$', Form::Variable(variable)) => {
                    scope.variables.insert(parameter.clone(), self.find_variable(variable)?);
                }
                _ => scope.expressions.push((parameter, argument)),
            }
        }
        self.scopes.push(scope);
        let caller = std::mem::replace(&mut self.scope, self.scopes.len() - 1);
        let value = self.value(&definition.body);
        self.scopes.pop();
        self.scope = caller;
        value
    }
}
