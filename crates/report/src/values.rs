//! Spells arguments and results. The text is safe to print.

use std::fmt::Write;

use query::Contents;
use recording::values::{Field, Followed, Signature, Type};
use text::{escape, escape_invalid};

/// Stands for what a damaged recording does not hold.
const UNKNOWN: &str = "?";
/// Far above any value that is recorded, so that a damaged type cannot make the text grow without bound.
const LONGEST_TEXT: usize = 1 << 20;

/// The bytes of a `Step::Arguments`, as in `path="berlin.bin", zoom=12`.
pub(crate) fn arguments_text(contents: &Contents, function: u32, bytes: &[u8]) -> String {
    let signature = contents.signatures.get(&function);
    Speller::spell(bytes, |speller| speller.arguments(signature?))
}

/// The bytes of a `Step::Result`.
pub(crate) fn result_text(contents: &Contents, function: u32, bytes: &[u8]) -> String {
    let kind = contents.signatures.get(&function).and_then(|signature| signature.result.as_ref());
    Speller::spell(bytes, |speller| speller.next(kind?, kind?.size()))
}

struct Speller<'a> {
    rest: &'a [u8],
    text: String,
}

impl<'a> Speller<'a> {
    fn spell(bytes: &'a [u8], spell: impl FnOnce(&mut Self) -> Option<()>) -> String {
        let mut speller = Self { rest: bytes, text: String::new() };
        if spell(&mut speller).is_none() {
            speller.text.push_str(UNKNOWN);
        }
        speller.text
    }

    fn arguments(&mut self, signature: &Signature) -> Option<()> {
        for (place, parameter) in signature.parameters.iter().enumerate() {
            self.label(place, &parameter.name);
            self.next(&parameter.kind, parameter.kind.size())?;
        }
        if !signature.is_variadic {
            return Some(());
        }
        // The list ends with a 0 if all of it is there.
        while let Some(kind) = self.rest.first().and_then(|&tag| Type::of_tag(tag)) {
            self.rest = &self.rest[1..];
            self.label(1, "");
            self.next(&kind, 8)?;
        }
        if self.rest != [0] {
            self.label(signature.parameters.len(), "");
            self.text.push_str("...");
        }
        Some(())
    }

    fn label(&mut self, place: usize, name: &str) {
        let (comma, equals) = (if place == 0 { "" } else { ", " }, if name.is_empty() { "" } else { "=" });
        _ = write!(self.text, "{comma}{}{equals}", escape(name));
    }

    fn next(&mut self, kind: &Type, size: u32) -> Option<()> {
        let bytes = self.rest.split_off(..size as usize)?;
        self.value(kind, bytes, None)
    }

    fn value(&mut self, kind: &Type, bytes: &[u8], bits: Option<(u8, u8)>) -> Option<()> {
        let (first, width) =
            bits.map_or((0, kind.size().saturating_mul(8)), |(first, width)| (first.into(), width.into()));
        let number = |signed| number(bytes, first, width, signed);
        if self.text.len() > LONGEST_TEXT {
            return None;
        }
        match *kind {
            Type::Integer { signed: true, .. } => write!(self.text, "{}", number(true)?),
            Type::Integer { signed: false, .. } => write!(self.text, "{}", number(false)? as u128),
            Type::Mode => write!(self.text, "0{:03o}", number(false)?),
            Type::Character { signed } => match number(signed)? {
                code @ (9 | 10 | 13 | 32..127) => write!(self.text, "{code} {:?}", code as u8 as char),
                code => write!(self.text, "{code}"),
            },
            Type::CodePoint => match (number(false)?, char::from_u32(number(false)? as u32)) {
                (code, Some(character)) => write!(self.text, "{code} {character:?}"),
                (code, None) => write!(self.text, "{code}"),
            },
            Type::Bool => match number(false)? {
                truth @ (0 | 1) => write!(self.text, "{}", truth == 1),
                other => write!(self.text, "{other}"),
            },
            Type::Float { size: 4 } => self.float(f32::from_bits(number(false)? as u32)),
            Type::Float { size: 8 } => self.float(f64::from_bits(number(false)? as u64)),
            Type::Float { .. } => self.extended(number(false)? as u128),
            Type::Quadruple => self.quadruple(number(false)? as u128),
            Type::Enum { signed, ref variants, .. } => self.variant(number(signed)?, variants),
            Type::Pointer => write!(self.text, "{:#x}", number(false)?),
            Type::Text { pointer_at, .. } => return self.followed(bytes.get(pointer_at as usize..)?, None),
            Type::Reference(ref target) => return self.followed(bytes, Some(target)),
            Type::Characters { length } => {
                self.quoted(bytes.get(..length as usize)?.split(|&byte| byte == 0).next()?, false)
            }
            Type::Array { ref element, length } => return self.elements(element, length, bytes),
            Type::Struct { ref fields, .. } => return self.fields(fields, bytes),
            Type::Absent(ref reason) => self.text.write_str(&escape(reason)),
        }
        .ok()
    }

    fn followed(&mut self, pointer: &[u8], target: Option<&Type>) -> Option<()> {
        let address = u64::from_le_bytes(*pointer.first_chunk()?);
        match (Followed::read(&mut self.rest)?, target) {
            (Followed::Bytes { bytes, .. }, Some(target)) => self.value(target, bytes, None),
            (Followed::Bytes { bytes, is_cut }, None) => self.quoted(bytes, is_cut).ok(),
            (Followed::Unreadable, _) if address != 0 => write!(self.text, "<unreadable {address:#x}>").ok(),
            _ => write!(self.text, "{address:#x}").ok(),
        }
    }

    fn elements(&mut self, element: &Type, length: u32, bytes: &[u8]) -> Option<()> {
        self.text.push('{');
        for place in 0..length as usize {
            self.label(place, "");
            self.value(element, bytes.get(place * element.size() as usize..)?, None)?;
        }
        self.text.write_char('}').ok()
    }

    fn fields(&mut self, fields: &[Field], bytes: &[u8]) -> Option<()> {
        self.text.push('{');
        for (place, field) in fields.iter().enumerate() {
            self.label(place, &field.name);
            self.value(&field.kind, bytes.get(field.offset as usize..)?, field.bits)?;
        }
        self.text.write_char('}').ok()
    }

    fn quoted(&mut self, bytes: &[u8], is_cut: bool) -> std::fmt::Result {
        let needs_backslash = |byte: &u8| matches!(byte, b'"' | b'\\');
        let escaped = bytes.iter().flat_map(|byte| needs_backslash(byte).then_some(b'\\').into_iter().chain([*byte]));
        let text = escape_invalid(&escaped.collect::<Vec<_>>());
        write!(self.text, "\"{}\"{}", escape(&text), if is_cut { "..." } else { "" })
    }

    /// The fewest digits that give the value back.
    fn float(&mut self, value: impl std::fmt::Debug) -> std::fmt::Result {
        let digits = format!("{value:?}").to_lowercase();
        self.text.write_str(digits.strip_suffix(".0").unwrap_or(&digits))
    }

    /// Rounded to a `double`, or exactly in hexadecimal where that has no room for the exponent.
    fn extended(&mut self, bits: u128) -> std::fmt::Result {
        let (fraction, exponent, is_negative) = (bits as u64, (bits >> 64) as i32 & 0x7fff, bits >> 79 & 1 == 1);
        self.text.push_str(if is_negative { "-" } else { "" });
        match exponent - 16383 {
            16384 => self.float(if fraction << 1 == 0 { f64::INFINITY } else { f64::NAN }),
            _ if fraction == 0 => self.float(0.0),
            power @ -1022..=1023 => self.float(fraction as f64 / 2f64.powi(63) * 2f64.powi(power)),
            power => write!(self.text, "{fraction:#x}p{}", power.max(-16382) - 63),
        }
    }

    /// As `extended`, for IEEE 754's format of 16 bytes.
    fn quadruple(&mut self, bits: u128) -> std::fmt::Result {
        let (stored, exponent) = (bits & ((1 << 112) - 1), (bits >> 112) as i32 & 0x7fff);
        let fraction = stored | u128::from(exponent != 0) << 112;
        self.text.push_str(if bits >> 127 == 1 { "-" } else { "" });
        match exponent - 16383 {
            16384 => self.float(if stored == 0 { f64::INFINITY } else { f64::NAN }),
            _ if fraction == 0 => self.float(0.0),
            power @ -1022..=1023 => self.float(fraction as f64 / 2f64.powi(112) * 2f64.powi(power)),
            power => write!(self.text, "{fraction:#x}p{}", power.max(-16382) - 112),
        }
    }

    fn variant(&mut self, value: i128, variants: &[(String, i64)]) -> std::fmt::Result {
        if let Some((name, _)) = variants.iter().find(|variant| variant.1 == value as i64) {
            return self.text.write_str(&escape(name));
        }
        let are_flags = variants.iter().all(|variant| variant.1 >= 0 && variant.1.count_ones() <= 1);
        let set: Vec<_> = variants.iter().filter(|variant| variant.1 & value as i64 != 0).collect();
        if !are_flags || set.iter().fold(0, |bits, variant| bits | variant.1) != value as i64 || value == 0 {
            return write!(self.text, "{value}");
        }
        write!(self.text, "({})", set.iter().map(|variant| escape(&variant.0)).collect::<Vec<_>>().join(" | "))
    }
}

/// `width` bits from bit `first` on.
fn number(bytes: &[u8], first: u32, width: u32, signed: bool) -> Option<i128> {
    let (mut whole, used) = ([0; 16], first.checked_add(width)?.div_ceil(8) as usize);
    whole.get_mut(..used)?.copy_from_slice(bytes.get(..used)?);
    let raised = u128::from_le_bytes(whole).checked_shl(128 - first - width)?;
    if signed { (raised as i128).checked_shr(128 - width) } else { Some(raised.checked_shr(128 - width)? as i128) }
}
