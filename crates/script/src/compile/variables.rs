//! Variables, and the scopes that blocks and macros give them.

use std::hash::BuildHasher;

use routine::Origin;
use routine::instruction::R0;
use routine::types::Type;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::meanings::{Holder, Meaning};
use super::values::{Place, Value, unify};
use super::{Compiler, VariableKey};
use crate::refusal::Outcome;
use crate::syntax::{Expression, TypeName};

#[derive(Clone)]
pub(super) struct Variable {
    key: VariableKey,
    offset: i32,
    /// Its type was written out, so values are converted to it.
    declared: bool,
    /// It is there from the start of the routine, and any block may declare another of its name.
    is_hoisted: bool,
    /// An assignment has introduced it.
    is_implicit: bool,
}

impl Variable {
    fn new(key: VariableKey) -> Self {
        Self { key, offset: 0, declared: false, is_hoisted: false, is_implicit: false }
    }
}

/// Types that a declaration may name, and whose sizes the values tell.
const OPEN_TYPES: [&str; 7] = ["buffer", "inet", "macaddr_t", "timestamp", "ustack", "ustack_t", "usym_t"];

/// An array of `char` becomes a string as it is assigned.
fn as_variable(kind: Type) -> Type {
    if let Type::Chars { length, .. } = kind { Type::String { size: length + 1, own: false } } else { kind }
}

/// A clause, or one call of a macro.
#[derive(Default)]
pub(super) struct Scope<'a> {
    pub variables: FxHashMap<String, Variable>,
    /// Each declaration of the open blocks, and the variable that it hides.
    opened: Vec<(String, Option<Variable>)>,
    closed: FxHashMap<String, VariableKey>,
    pub maps: Vec<(&'a str, String)>,
    pub expressions: Vec<(&'a str, &'a Expression)>,
    pub caller: usize,
    pub path: u64,
    /// Where the macro is called.
    pub call: Option<Origin>,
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
            scope.closed.extend(gone.filter(|gone| gone.is_implicit).map(|gone| (name, gone.key)));
        }
        self.floor = floor;
        result
    }

    fn key(&self, origin: Origin) -> VariableKey {
        (self.group.0, self.scopes[self.scope].path, origin)
    }

    /// Names room that the compiler needs at the expression in hand.
    pub(super) fn key_of_unnamed(&self, purpose: &str) -> VariableKey {
        (self.group.0, FxBuildHasher.hash_one(purpose), self.code.origin)
    }

    pub(super) fn key_of_variable(&self, name: &str) -> Option<VariableKey> {
        self.scopes[self.scope].variables.get(name).map(|variable| variable.key)
    }

    pub(super) fn has_written_type(&self, name: &str) -> bool {
        self.scopes[self.scope].variables.get(name).is_some_and(|variable| variable.declared)
    }

    pub(super) fn kind_of(&self, key: VariableKey) -> Type {
        self.known.variables.get(&key).cloned().unwrap_or(Type::integer(1, false))
    }

    fn introduce(&mut self, name: &str, mut variable: Variable) -> Outcome<Variable> {
        if self.scopes[self.scope].variables.get(name).is_some_and(|known| !known.is_hoisted) {
            return self.refuse(format!("{name} is already declared"), "give this one another name");
        }
        variable.offset = match self.addressed.0.get(&variable.key) {
            Some(&offset) => offset,
            None => self.temporary(&self.kind_of(variable.key))?,
        };
        self.floor = self.top;
        let scope = &mut self.scopes[self.scope];
        scope.opened.push((name.into(), scope.variables.insert(name.into(), variable.clone())));
        Ok(variable)
    }

    fn introduce_zeroed(&mut self, name: &str, variable: Variable) -> Outcome<()> {
        let Variable { key, offset, .. } = self.introduce(name, variable)?;
        self.zero(offset, self.records.room(&self.kind_of(key)));
        Ok(())
    }

    pub(super) fn declare_hoisted(&mut self) {
        for (_, name, key) in
            self.known.hoisted.iter().filter(|hoisted| hoisted.0 == self.group.0).cloned().collect::<Vec<_>>()
        {
            let introduced = self.introduce_zeroed(&name, Variable { is_hoisted: true, ..Variable::new(key) });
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
        let before = self.known.variables.insert(key, wider.clone());
        self.known.has_stale_pointers |=
            before.as_ref().is_some_and(|it| *it != wider) && self.known.addressed.contains(&key);
        self.known.grew |= before != Some(wider);
        Ok(())
    }

    pub(super) fn declare(
        &mut self,
        name: &str,
        written: Option<&'a TypeName>,
        value: Option<&'a Expression>,
        origin: Origin,
    ) -> Outcome<Value> {
        let (key, given) = (self.key(origin), value.map(|value| self.held(value)).transpose()?);
        let written = written.filter(|it| !matches!(it, TypeName::Named(name) if OPEN_TYPES.contains(&&**name)));
        let written = written.map(|written| self.resolve(written).map(as_variable)).transpose()?;
        if written == Some(Type::Void) {
            return self.refuse("a variable cannot be void", "give it another type");
        } else if let Some(kind) = written.as_ref().or(given.as_ref().map(|value| &value.kind)) {
            self.learn(name, key, kind)?;
        }
        let declared =
            written.is_some_and(|kind| kind.number().is_some() || matches!(kind, Type::String { size: 2.., .. }));
        if declared {
            self.known.meanings.insert(Holder::Variable(key), Meaning::Typed);
        }
        let variable = Variable { declared, ..Variable::new(key) };
        match value.zip(given) {
            Some((value, given)) => {
                let (meaning, variable) = (self.meaning(value, &given), self.introduce(name, variable)?);
                self.put(name, &variable, given, meaning)?;
            }
            None => {
                self.introduce_zeroed(name, variable)?;
                self.unassigned.push((key, name.into()));
            }
        }
        Ok(Value::NOTHING)
    }

    /// Declares a loop's variable, and gives its offset.
    pub(super) fn declare_unset(&mut self, name: &str, kind: &Type, origin: Origin) -> Outcome<(i32, Type)> {
        let key = self.key(origin);
        self.learn(name, key, kind)?;
        self.introduce(name, Variable::new(key)).map(|variable| (variable.offset, self.kind_of(key)))
    }

    /// `value` is owned.
    pub(super) fn assign_variable(
        &mut self,
        name: &str,
        value: Value,
        meaning: Meaning,
        origin: Origin,
    ) -> Outcome<()> {
        let variable = match self.scopes[self.scope].variables.get(name) {
            Some(variable) => variable.clone(),
            None => {
                self.learn(name, self.key(origin), &value.kind)?;
                self.introduce(name, Variable { is_implicit: true, ..Variable::new(self.key(origin)) })?
            }
        };
        self.put(name, &variable, value, meaning)
    }

    fn put(&mut self, name: &str, variable: &Variable, mut value: Value, meaning: Meaning) -> Outcome<()> {
        let known = self.kind_of(variable.key);
        self.unassigned.retain(|(key, _)| *key != variable.key);
        if variable.declared {
            value = self.as_declared(name, &known, value, meaning)?;
        } else {
            self.learn_meaning(Holder::Variable(variable.key), Some(&known), meaning, &value);
            if self.holds_differences(&Holder::Variable(variable.key)) {
                value = self.check_sign(value)?;
            }
        }
        self.learn(name, variable.key, &value.kind)?;
        self.store(variable.offset, &self.kind_of(variable.key), &value)
    }

    fn as_declared(&mut self, name: &str, declared: &Type, value: Value, meaning: Meaning) -> Outcome<Value> {
        let (old, new) = (self.records.name(declared), self.records.name(&value.kind));
        let is_text = |kind: &Type| matches!(kind, Type::String { .. });
        if is_text(declared) != is_text(&value.kind) || (!is_text(declared) && value.kind.number().is_none()) {
            return self.refuse(format!("{name} holds {old}, and cannot take {new}"), "cast the value");
        }
        let converted = self.cast(value.clone(), declared)?;
        if let (Some(before), Some(after)) = (value.exact(), converted.exact()) {
            if before != after && *declared != Type::Bool {
                return self.refuse(format!("this number does not fit {name}, which holds {old}"), "cast it");
            }
        } else if meaning == Meaning::Typed
            && unify(declared, &value.kind).as_ref() != Some(declared)
            && !is_text(declared)
        {
            self.caution(self.code.origin, format!("this {new} is cast to {old}; write the cast to accept that"));
        }
        Ok(converted)
    }

    pub(super) fn find_variable(&mut self, name: &str) -> Outcome<Variable> {
        let scope = &self.scopes[self.scope];
        if let Some(variable) = scope.variables.get(name) {
            return Ok(variable.clone());
        } else if let Some(&key) = scope.closed.get(name).filter(|_| self.scope == 0) {
            self.known.hoisted.push((self.group.0, name.into(), key));
            self.known.grew = true;
        }
        self.refuse(format!("{name} is not defined here"), format!("assign it first, or declare it with `let {name};`"))
    }

    /// A variable that is there, and that counts as assigned from now on.
    pub(super) fn variable_for_writing(&mut self, name: &str) -> Outcome<VariableKey> {
        let key = self.find_variable(name)?.key;
        self.unassigned.retain(|(other, _)| *other != key);
        Ok(key)
    }

    pub(super) fn variable(&mut self, name: &str) -> Outcome<Value> {
        let variable = self.find_variable(name)?;
        if self.unassigned.iter().any(|(key, _)| *key == variable.key) {
            self.caution(self.code.origin, format!("Variable used before it was assigned: {name}"));
        }
        let value = Value::at(self.kind_of(variable.key), variable.offset);
        if value.kind.number().is_none() {
            return Ok(value);
        }
        self.load(R0, &value).map(|()| Value { place: Place::Result, ..value })
    }

    /// Ends a routine.
    pub(super) fn caution_of_unassigned(&mut self) {
        for (key, name) in std::mem::take(&mut self.unassigned) {
            self.caution(key.2, format!("Variable {name} was never assigned to."));
        }
    }
}
