//! Parses the optional fields of a state leniently. A bad value in one becomes NaN, which the controller ignores and
//! reports, so the state still gets a command.

use std::marker::PhantomData;

use dmrac_control::signal::Outputs;
use nalgebra::Vector3;
use serde::de::value::MapAccessDeserializer;
use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::Target;

/// Overwrites each `NaN`, `Infinity` or `inf` outside a string with `{}`. JSON has no such words, but Python and C
/// write them, and one of them would make the parser refuse the whole datagram. In a required field, `{}` is still an
/// error.
pub fn blank_non_finite(datagram: &mut [u8]) {
    let (mut at, mut in_string) = (0, false);
    while let Some(byte) = datagram.get(at) {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => at += 1,
            b'N' | b'n' | b'I' | b'i' if !in_string => {
                let end = at + datagram[at..].iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
                if [&b"nan"[..], b"inf", b"infinity"].iter().any(|word| word.eq_ignore_ascii_case(&datagram[at..end])) {
                    let start = at - usize::from(datagram[..at].ends_with(b"-"));
                    datagram[start..end].fill(b' ');
                    datagram[start..start + 2].copy_from_slice(b"{}");
                }
                at = end - 1;
            }
            _ => {}
        }
        at += 1;
    }
}

/// A field that can be made from any JSON value.
pub(super) trait Field: Sized {
    /// Makes the field from a list or a single number. Any other JSON value is passed as a list of one NaN.
    fn from_numbers(numbers: Outputs) -> Self;

    fn from_map<'de, A: MapAccess<'de>>(map: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_map(map).map(|_| Self::from_number(f64::NAN))
    }

    fn from_number(number: f64) -> Self {
        Self::from_numbers([number].into_iter().collect())
    }
}

impl Field for Outputs {
    fn from_numbers(numbers: Outputs) -> Self {
        numbers
    }
}

impl Field for f64 {
    fn from_numbers(numbers: Outputs) -> Self {
        if let [number] = numbers[..] { number } else { Self::NAN }
    }

    fn from_number(number: f64) -> Self {
        number
    }
}

impl Field for Vector3<f64> {
    fn from_numbers(numbers: Outputs) -> Self {
        <[f64; 3]>::try_from(&numbers[..]).map_or(Self::repeat(f64::NAN), Self::from)
    }
}

impl Field for Target {
    fn from_numbers(_: Outputs) -> Self {
        Self::default()
    }

    fn from_map<'de, A: MapAccess<'de>>(map: A) -> Result<Self, A::Error> {
        Self::deserialize(MapAccessDeserializer::new(map))
    }
}

#[derive(Serialize)]
#[serde(transparent)]
pub(super) struct Lenient<T>(pub T);

struct AnyValue<T>(PhantomData<T>);

impl<'de, T: Field> Visitor<'de> for AnyValue<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_f64<E>(self, number: f64) -> Result<T, E> {
        Ok(T::from_number(number))
    }

    fn visit_i64<E>(self, number: i64) -> Result<T, E> {
        Ok(T::from_number(number as f64))
    }

    fn visit_u64<E>(self, number: u64) -> Result<T, E> {
        Ok(T::from_number(number as f64))
    }

    fn visit_bool<E>(self, _: bool) -> Result<T, E> {
        Ok(T::from_number(f64::NAN))
    }

    fn visit_str<E>(self, _: &str) -> Result<T, E> {
        Ok(T::from_number(f64::NAN))
    }

    fn visit_unit<E>(self) -> Result<T, E> {
        Ok(T::from_number(f64::NAN))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        T::from_map(map)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<T, A::Error> {
        let (mut numbers, mut too_long) = (Outputs::new(), false);
        while let Some(Lenient(number)) = list.next_element()? {
            too_long |= numbers.try_push(number).is_err();
        }
        Ok(if too_long { T::from_number(f64::NAN) } else { T::from_numbers(numbers) })
    }
}

impl<'de, T: Field> Deserialize<'de> for Lenient<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue(PhantomData)).map(Self)
    }
}
