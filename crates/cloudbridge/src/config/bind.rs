//! Reads properties into any serde type. Every value is text until a type asks for something else.

use std::fmt;
use std::str::FromStr;

use cloudbridge_core::secret::SecretValue;
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, Expected, IntoDeserializer, MapAccess,
    Unexpected, Visitor,
};

use super::properties::{Text, literal_items};
use super::property::{Property, Value, same_key};
use super::secret::{HIDDEN, Hidden};
use super::view::View;
use crate::Error;

impl View<'_> {
    pub(crate) fn bind<T: DeserializeOwned>(&self) -> Result<T, Error> {
        T::deserialize(self.clone()).map_err(|error| self.locate(error))
    }

    fn locate(&self, error: BindError) -> Error {
        let found = self.text().ok().flatten();
        match (error, found) {
            (BindError::Located(error), _) => error,
            (BindError::Expected(wanted), Some(Text { value, secret: false, .. })) => {
                self.mistake(format_args!("expected {wanted}, found {value:?}"))
            }
            (BindError::Expected(wanted), _) => self.mistake(format_args!("expected {wanted}")),
            (BindError::Other(problem), Some(Text { value, secret: true, .. }))
                if !value.is_empty() =>
            {
                // A list's error is about one item, and may quote just that.
                let items = Hidden::new(value.split([',', '"']).map(str::to_owned).collect());
                self.mistake(items.text(problem.replace(&value, HIDDEN)))
            }
            (BindError::Other(problem), _) => self.mistake(problem),
        }
    }

    /// The plain value at this key, with its placeholders expanded.
    pub(super) fn text(&self) -> Result<Option<Text>, Error> {
        self.own().map_or(Ok(None), |own| self.all.text_of(own, &self.key))
    }

    /// A secret that is not text.
    fn binary(&self) -> Option<&[u8]> {
        let Value::Secret(value) = &self.own()?.value else { return None };
        Some(value.as_bytes()).filter(|bytes| str::from_utf8(bytes).is_err())
    }

    fn scalar(&self, wanted: &str) -> Result<String, BindError> {
        let text = self.text().map_err(BindError::Located)?;
        text.map(|text| text.value).ok_or_else(|| BindError::Expected(wanted.to_owned()))
    }

    fn parse<T: FromStr>(&self, wanted: &str) -> Result<T, BindError> {
        self.scalar(wanted)?.trim().parse().map_err(|_| BindError::Expected(wanted.to_owned()))
    }

    fn section<'de, V: Visitor<'de>>(
        &self,
        children: Vec<(String, Self)>,
        visitor: V,
    ) -> Result<V::Value, BindError> {
        if !self.has_children() && !self.is_unset() {
            return Err(BindError::Expected("a section of keys".to_owned()));
        }
        visitor.visit_map(Children { rest: children.into_iter(), current: None })
    }
}

#[derive(Debug)]
pub(crate) enum BindError {
    /// Already names its file and key.
    Located(Error),
    /// Never holds the value that was found, which may be a secret.
    Expected(String),
    Other(String),
}

impl fmt::Display for BindError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Located(error) => error.fmt(f),
            Self::Expected(wanted) => write!(f, "expected {wanted}"),
            Self::Other(problem) => f.write_str(problem),
        }
    }
}

impl std::error::Error for BindError {}

impl de::Error for BindError {
    fn custom<T: fmt::Display>(problem: T) -> Self {
        Self::Other(problem.to_string())
    }

    fn invalid_type(_: Unexpected<'_>, wanted: &dyn Expected) -> Self {
        Self::Expected(wanted.to_string())
    }

    fn invalid_value(_: Unexpected<'_>, wanted: &dyn Expected) -> Self {
        Self::Expected(wanted.to_string())
    }

    fn unknown_variant(_: &str, variants: &'static [&'static str]) -> Self {
        Self::Expected(format!("one of {}", variants.join(", ")))
    }

    fn missing_field(field: &'static str) -> Self {
        Self::Other(format!("the key `{field}` is missing"))
    }
}

macro_rules! numbers {
    ($($wanted:literal: $($method:ident $visit:ident),*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
            visitor.$visit(self.parse($wanted)?)
        }
    )*)*};
}

impl<'de> Deserializer<'de> for View<'_> {
    type Error = BindError;

    numbers! {
        "a whole number": deserialize_i8 visit_i8, deserialize_i16 visit_i16,
            deserialize_i32 visit_i32, deserialize_i64 visit_i64, deserialize_i128 visit_i128;
        "a whole number from 0 to 255": deserialize_u8 visit_u8;
        "a whole number from 0 to 65535": deserialize_u16 visit_u16;
        "a whole number from 0 to 4294967295": deserialize_u32 visit_u32;
        "a whole number that is not negative": deserialize_u64 visit_u64,
            deserialize_u128 visit_u128;
        "a number": deserialize_f32 visit_f32, deserialize_f64 visit_f64;
    }

    serde::forward_to_deserialize_any! { unit unit_struct }

    /// For untyped targets: a number or boolean only where that loses nothing of the text.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        fn exactly<T: FromStr + ToString>(text: &str) -> Option<T> {
            text.parse().ok().filter(|value: &T| value.to_string() == text)
        }
        match self.own().map(|own| &own.value) {
            _ if self.has_children() => self.deserialize_map(visitor),
            Some(Value::List(_)) => self.deserialize_seq(visitor),
            Some(Value::Empty) | None => visitor.visit_unit(),
            _ if self.binary().is_some() => self.deserialize_seq(visitor),
            Some(Value::Text(_) | Value::Secret(_)) => {
                let text = self.scalar("a value")?;
                match (exactly(&text), exactly(&text), exactly(&text)) {
                    (Some(flag), _, _) => visitor.visit_bool(flag),
                    (_, Some(whole), _) => visitor.visit_i64(whole),
                    (_, _, Some(number)) if f64::is_finite(number) => visitor.visit_f64(number),
                    _ => visitor.visit_string(text),
                }
            }
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        const WANTED: &str = "true or false";
        match self.scalar(WANTED)?.trim().to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => visitor.visit_bool(true),
            "false" | "no" | "off" | "0" => visitor.visit_bool(false),
            _ => Err(BindError::Expected(WANTED.to_owned())),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        visitor.visit_string(self.scalar("a plain value")?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        self.deserialize_string(visitor)
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        self.deserialize_string(visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        self.deserialize_string(visitor)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        match self.binary() {
            Some(bytes) => visitor.visit_bytes(bytes),
            None => visitor.visit_byte_buf(self.scalar("a plain value")?.into_bytes()),
        }
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        self.deserialize_byte_buf(visitor)
    }

    /// A blank value means none, so that `${NAME:}` leaves a key unset.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        if self.binary().is_some() {
            return visitor.visit_some(self);
        }
        let text = self.text().map_err(BindError::Located)?;
        if self.is_unset() || text.is_some_and(|text| text.value.trim().is_empty()) {
            return visitor.visit_none();
        }
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, BindError> {
        visitor.visit_newtype_struct(self)
    }

    /// A plain value is a list split at commas, which is how a variable gives one.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        if let Some(Value::Secret(SecretValue::Binary(bytes))) = self.own().map(|own| &own.value) {
            return SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor);
        }
        let (split, text) = (&mut Vec::new(), self.text().map_err(BindError::Located)?);
        let items = match (self.own(), text) {
            (Some(Property { value: Value::List(items), .. }), _) => items,
            (Some(own), Some(text)) => {
                *split = literal_items(&text, &own.origin);
                split
            }
            _ if self.has_children() => return Err(BindError::Expected("a list".to_owned())),
            _ => &Vec::new(),
        };
        let views = items.iter().enumerate();
        let views =
            views.map(|(at, item)| View::new(self.all, format!("{}[{at}]", self.key), item));
        SeqDeserializer::new(views).deserialize_any(visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, v: V) -> Result<V::Value, BindError> {
        self.deserialize_seq(v)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, BindError> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        self.section(self.named(), visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, BindError> {
        let mut children = self.fields(fields);
        children.retain(|(_, child)| !child.is_unset());
        self.section(children, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, BindError> {
        if self.has_children() {
            let tagged = MapDeserializer::new(self.fields(variants).into_iter());
            return visitor.visit_enum(de::value::MapAccessDeserializer::new(tagged));
        }
        let text = self.scalar("a plain value")?;
        match variants.iter().find(|variant| same_key(variant, text.trim())) {
            Some(variant) => visitor.visit_enum(variant.into_deserializer()),
            None => visitor.visit_enum(text.into_deserializer()),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        visitor.visit_unit()
    }
}

impl IntoDeserializer<'_, BindError> for View<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Like serde's `MapDeserializer`, but an error learns which key it belongs to.
struct Children<'a> {
    rest: std::vec::IntoIter<(String, View<'a>)>,
    current: Option<View<'a>>,
}

impl<'de> MapAccess<'de> for Children<'_> {
    type Error = BindError;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, BindError> {
        let Some((name, view)) = self.rest.next() else { return Ok(None) };
        let key = seed.deserialize(name.into_deserializer());
        let key = key.map_err(|error| BindError::Located(view.locate(error)))?;
        self.current = Some(view);
        Ok(Some(key))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, BindError> {
        let view = self.current.take().ok_or_else(|| de::Error::custom("a value has no key"))?;
        seed.deserialize(view.clone()).map_err(|error| BindError::Located(view.locate(error)))
    }
}
