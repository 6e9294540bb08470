//! Variables, and the scopes that blocks and macros give them.

use std::hash::BuildHasher;

use routine::Origin;
use routine::instruction::R0;
use routine::types::Type;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Compiler;
use super::values::{Place, Value, unify};
use crate::refusal::Outcome;
use crate::syntax::{Expression, Form, Macro, TypeName};

const MAX_MACRO_DEPTH: usize = 64;

/// Names a variable from one walk to the next: its group, the calls of macros that lead to it, and its declaration.
pub(super) type VariableKey = (usize, u64, Origin);

#[derive(Clone)]
pub(super) struct Variable {
    key: VariableKey,
    offset: i32,
    /// Its type was written out, so values are converted to it.
    declared: bool,
}

/// A clause, or one call of a macro.
#[derive(Default)]
pub(super) struct Scope<'a> {
    variables: FxHashMap<String, Variable>,
    /// Each declaration of the open blocks, and the variable that it hides.
    opened: Vec<(String, Option<Variable>)>,
    closed: FxHashMap<String, VariableKey>,
    maps: Vec<(&'a str, String)>,
    expressions: Vec<(&'a str, &'a Expression)>,
    caller: usize,
    path: u64,
}

impl<'a> Compiler<'a> {
    /// Runs `inside`, and forgets the variables that it declares.
    pub(super) fn scoped<T>(&mut self, inside: impl FnOnce(&mut Self) -> T) -> T {
        let (scope, floor, before) = (self.scope, self.floor, self.scopes[self.scope].opened.len());
        let result = inside(self);
        let scope = &mut self.scopes[scope];
        for (name, hidden) in scope.opened.split_off(before).into_iter().rev() {
            let gone = match hidden {
                Some(hidden) => scope.variables.insert(name.clone(), hidden),
                None => scope.variables.remove(&name),
            };
            scope.closed.extend(gone.map(|gone| (name, gone.key)));
        }
        self.floor = floor;
        result
    }

    fn key(&self, origin: Origin) -> VariableKey {
        (self.group.0, self.scopes[self.scope].path, origin)
    }

    fn kind_of(&self, variable: &Variable) -> Type {
        self.known.variables.get(&variable.key).cloned().unwrap_or(Type::integer(1, false))
    }

    fn introduce(&mut self, name: &str, key: VariableKey, declared: bool) -> Outcome<Variable> {
        let mut variable = Variable { key, offset: 0, declared };
        variable.offset = self.temporary(&self.kind_of(&variable))?;
        self.floor = self.top;
        let scope = &mut self.scopes[self.scope];
        scope.opened.push((name.into(), scope.variables.insert(name.into(), variable.clone())));
        Ok(variable)
    }

    fn introduce_zeroed(&mut self, name: &str, key: VariableKey, declared: bool) -> Outcome<Variable> {
        let variable = self.introduce(name, key, declared)?;
        self.zero(variable.offset, self.records.room(&self.kind_of(&variable)));
        Ok(variable)
    }

    pub(super) fn declare_hoisted(&mut self) {
        for (_, name, key) in
            self.known.hoisted.iter().filter(|hoisted| hoisted.0 == self.group.0).cloned().collect::<Vec<_>>()
        {
            let introduced = self.introduce_zeroed(&name, key, false);
            self.note(introduced);
        }
    }

    /// Widens what is known of a variable to hold a `kind`.
    fn learn(&mut self, name: &str, key: VariableKey, kind: &Type) -> Outcome<()> {
        let known = self.known.variables.get(&key);
        let Some(wider) = known.map_or(Some(kind.clone()), |known| unify(known, kind)) else {
            let (old, new) = (self.records.name(known.unwrap_or(kind)), self.records.name(kind));
            return self.refuse(
                format!("{name} holds {old}, and cannot take {new}"),
                "use another variable, or cast the value",
            );
        };
        self.known.grew |= self.known.variables.insert(key, wider.clone()) != Some(wider);
        Ok(())
    }

    pub(super) fn declare(
        &mut self,
        name: &str,
        written: Option<&'a TypeName>,
        value: Option<&'a Expression>,
        origin: Origin,
    ) -> Outcome<Value> {
        let (key, value) = (self.key(origin), value.map(|value| self.held(value)).transpose()?);
        let written = written.map(|written| self.resolve(written)).transpose()?;
        if let Some(kind) = written.as_ref().or(value.as_ref().map(|value| &value.kind)) {
            self.learn(name, key, kind)?;
        }
        let declared = written.is_some_and(|kind| kind.number().is_some());
        match value {
            Some(value) => self.introduce(name, key, declared).and_then(|variable| self.put(name, &variable, value))?,
            None => _ = self.introduce_zeroed(name, key, declared)?,
        }
        Ok(Value::NOTHING)
    }

    /// Declares a loop's variable, and gives its offset.
    pub(super) fn declare_unset(&mut self, name: &str, kind: &Type, origin: Origin) -> Outcome<(i32, Type)> {
        self.learn(name, self.key(origin), kind)?;
        self.introduce(name, self.key(origin), false).map(|variable| (variable.offset, self.kind_of(&variable)))
    }

    /// `value` is owned.
    pub(super) fn assign_variable(&mut self, name: &str, value: Value, origin: Origin) -> Outcome<()> {
        let variable = match self.scopes[self.scope].variables.get(name) {
            Some(variable) => variable.clone(),
            None => self
                .learn(name, self.key(origin), &value.kind)
                .and_then(|()| self.introduce(name, self.key(origin), false))?,
        };
        self.put(name, &variable, value)
    }

    fn put(&mut self, name: &str, variable: &Variable, mut value: Value) -> Outcome<()> {
        if variable.declared {
            value = self.cast(value, &self.kind_of(variable))?;
        }
        self.learn(name, variable.key, &value.kind)?;
        self.store(variable.offset, &self.kind_of(variable), &value)
    }

    pub(super) fn variable(&mut self, name: &str) -> Outcome<Value> {
        let scope = &self.scopes[self.scope];
        let Some(variable) = scope.variables.get(name) else {
            if let Some(&key) = scope.closed.get(name).filter(|_| self.scope == 0) {
                self.known.hoisted.push((self.group.0, name.into(), key));
                self.known.grew = true;
            }
            return self.refuse(
                format!("{name} is not defined here"),
                format!("assign it first, or declare it with `let {name};`"),
            );
        };
        let value = Value::at(self.kind_of(variable), variable.offset);
        if value.kind.number().is_none() {
            return Ok(value);
        }
        self.load(R0, &value).map(|()| Value { place: Place::Result, ..value })
    }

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
        }
        let path = FxBuildHasher.hash_one((self.scopes[self.scope].path, origin));
        let mut scope = Scope { caller: self.scope, path, ..Scope::default() };
        for (parameter, argument) in definition.parameters.iter().zip(arguments) {
            match (parameter.as_bytes()[0], &argument.form) {
                (b'@', Form::Map(map, None)) => scope.maps.push((parameter, self.map_name(map))),
                (b'$', Form::Variable(variable)) => {
                    self.variable(variable)?;
                    scope.variables.insert(parameter.clone(), self.scopes[self.scope].variables[variable].clone());
                }
                (sigil @ (b'@' | b'$'), _) => {
                    let wanted = if sigil == b'@' { "a map" } else { "a variable" };
                    return self.refuse(
                        format!("`{name}` takes {wanted} for {parameter}"),
                        "pass one, or take the sigil off the parameter",
                    );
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
