//! Stores a model as a safetensors file. `docs/formats.md` lists the tensors.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use dmrac_control::adaptation::features::{Basis, Deep};
use dmrac_control::adaptation::model::{Calibration, FeatureExtractor, Prior, Scaling};
use dmrac_control::adaptation::network::Layer;
use dmrac_control::adaptation::origin::Origin;
use dmrac_control::{Model, Spec};
use nalgebra::DMatrix;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

pub const FORMAT: u32 = 1;
/// A little under gRPC's default limit of 4 MiB, so that a model fits in one message.
pub const MAX_BYTES: usize = 4_000_000;
/// The only key in the file's metadata. Several keys would be written in random order, so equal models would differ.
const KEY: &str = "dmrac";
/// The allowed error in the known-answer check. Processors round differently, but by far less than this.
const TOLERANCE: f64 = 1e-3;

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    version: u64,
    spec: Spec,
    #[serde(rename = "familiar")]
    training_disagreement: f32,
    calibration: Option<Calibration>,
    crc32: u32,
    /// The origin has a checksum of its own, so that `crc32` is still right for a reader that does not know this field.
    origin: Option<Origin>,
    origin_crc32: Option<u32>,
}

fn crc32_of(origin: &Option<Origin>) -> Result<Option<u32>> {
    Ok(origin.as_ref().map(serde_json::to_vec).transpose()?.map(|json| crc32fast::hash(&json)))
}

/// Tensors by name: type, shape and little-endian bytes.
#[derive(Default)]
struct Tensors(BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>);

impl Tensors {
    fn put_f32<'a>(&mut self, name: &str, shape: &[usize], values: impl IntoIterator<Item = &'a f32>) {
        self.0.insert(
            name.into(),
            (Dtype::F32, shape.into(), values.into_iter().flat_map(|x| x.to_le_bytes()).collect()),
        );
    }

    fn put_f64<'a>(&mut self, name: &str, shape: &[usize], values: impl IntoIterator<Item = &'a f64>) {
        self.0.insert(
            name.into(),
            (Dtype::F64, shape.into(), values.into_iter().flat_map(|x| x.to_le_bytes()).collect()),
        );
    }

    fn get<const RANK: usize>(&self, name: &str, wanted: Dtype) -> Result<([usize; RANK], &[u8])> {
        let (dtype, shape, bytes) = self.0.get(name).with_context(|| format!("it has no tensor {name}"))?;
        let shape = shape[..].try_into().ok().filter(|_| *dtype == wanted && !bytes.is_empty());
        Ok((shape.with_context(|| format!("{name} must be {wanted:?}, with {RANK} axes, and not empty"))?, bytes))
    }

    fn f32s<const RANK: usize>(&self, name: &str) -> Result<([usize; RANK], Vec<f32>)> {
        let (shape, bytes) = self.get(name, Dtype::F32)?;
        Ok((shape, bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()))
    }

    fn f64s<const RANK: usize>(&self, name: &str) -> Result<([usize; RANK], Vec<f64>)> {
        let (shape, bytes) = self.get(name, Dtype::F64)?;
        Ok((shape, bytes.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect()))
    }

    /// The checksum of the header's content, followed by the tensors in the order of their names.
    fn crc32(&self, header: &Header) -> Result<u32> {
        let mut crc = crc32fast::Hasher::new();
        crc.update(&serde_json::to_vec(&(
            header.version,
            &header.spec,
            header.training_disagreement,
            header.calibration,
        ))?);
        self.0.values().for_each(|(_, _, bytes)| crc.update(bytes));
        Ok(crc.finalize())
    }
}

fn features_at(model: &Model, inputs: &[f64]) -> Vec<f64> {
    let mut features = vec![0.0; model.features()];
    Deep::new(model).evaluate(inputs, &mut features);
    features
}

/// The input of the known-answer check. It is near the centre of the training samples, and differs in every entry.
fn known_input(model: &Model) -> Vec<f64> {
    let mut inputs = vec![0.0; model.spec.inputs.len()];
    for (index, (at, _)) in model.spec.deep_inputs().enumerate() {
        inputs[at] = model.scaling.centre[index] + model.scaling.scale[index] * 0.5 * (index as f64 + 1.0).sin();
    }
    inputs
}

pub fn encode(model: &Model) -> Result<Vec<u8>> {
    model.check()?;
    let mut tensors = Tensors::default();
    let count = model.networks().count();
    for (index, layer) in model.mean.layers.iter().enumerate() {
        let shape = [count, layer.inputs + 1, layer.outputs];
        tensors.put_f32(
            &format!("layer.{index}"),
            &shape,
            model.networks().flat_map(|network| &network.layers[index].values),
        );
    }
    tensors.put_f32("average", &[count, model.features()], model.networks().flat_map(|network| &network.average));
    let Prior { mean, covariance } = &model.prior;
    tensors.put_f64("prior.mean", &[mean.nrows(), mean.ncols()], &mean.transpose());
    tensors.put_f64("prior.covariance", &[covariance.len(), mean.nrows(), mean.nrows()], covariance.iter().flatten());
    let input = known_input(model);
    let output = features_at(model, &input);
    let Scaling { centre, scale } = &model.scaling;
    for (name, values) in
        [("input.centre", centre), ("input.scale", scale), ("check.input", &input), ("check.features", &output)]
    {
        tensors.put_f64(name, &[values.len()], values);
    }

    let mut header = Header {
        format: FORMAT,
        version: model.version,
        spec: model.spec.clone(),
        training_disagreement: model.training_disagreement,
        calibration: model.calibration,
        crc32: 0,
        origin: model.origin.clone(),
        origin_crc32: crc32_of(&model.origin)?,
    };
    header.crc32 = tensors.crc32(&header)?;
    let views = tensors
        .0
        .iter()
        .map(|(name, (dtype, shape, bytes))| Ok((name, TensorView::new(*dtype, shape.clone(), bytes)?)));
    let metadata = [(KEY.to_string(), serde_json::to_string(&header)?)].into();
    let bytes = safetensors::serialize(views.collect::<Result<Vec<_>>>()?, Some(metadata))?;
    check_size(&bytes).map(|()| bytes)
}

fn check_size(bytes: &[u8]) -> Result<()> {
    ensure!(bytes.len() < MAX_BYTES, "a model file must be smaller than {MAX_BYTES} bytes");
    Ok(())
}

fn header(bytes: &[u8]) -> Result<Header> {
    #[derive(Deserialize)]
    struct Format {
        format: u32,
    }
    let (_, metadata) = SafeTensors::read_metadata(bytes).context("it is not a whole safetensors file")?;
    let text = metadata.metadata().as_ref().and_then(|keys| keys.get(KEY)).context("it is not a dmrac model")?;
    let Format { format } = serde_json::from_str(text).context("its header is damaged")?;
    ensure!(format == FORMAT, "it has format version {format}, and this release reads {FORMAT}");
    serde_json::from_str(text).context("its header is damaged")
}

pub fn decode(bytes: &[u8]) -> Result<Model> {
    check_size(bytes)?;
    let header = header(bytes)?;
    let stored = SafeTensors::deserialize(bytes)?.tensors().into_iter();
    let tensors =
        Tensors(stored.map(|(name, view)| (name, (view.dtype(), view.shape().into(), view.data().into()))).collect());
    let intact = tensors.crc32(&header)? == header.crc32 && crc32_of(&header.origin)? == header.origin_crc32;
    ensure!(intact, "it is corrupt: its checksum does not match");

    let ([_, features], averages) = tensors.f32s("average")?;
    let mut networks: Vec<FeatureExtractor> = averages
        .chunks(features)
        .map(|average| FeatureExtractor { layers: Vec::new(), average: average.into() })
        .collect();
    for name in (0..).map(|index| format!("layer.{index}")).take_while(|name| tensors.0.contains_key(name)) {
        let ([count, rows, outputs], values) = tensors.f32s(&name)?;
        ensure!(networks.len() == count, "{name} has another number of draws than average");
        for (network, values) in networks.iter_mut().zip(values.chunks_exact(rows * outputs)) {
            network.layers.push(Layer { inputs: rows - 1, outputs, values: values.into() });
        }
    }
    let vector = |name: &str| tensors.f64s::<1>(name).map(|(_, values)| values);
    let ([terms, outputs], mean) = tensors.f64s("prior.mean")?;
    let ([_, rows, columns], covariance) = tensors.f64s("prior.covariance")?;
    let model = Model {
        version: header.version,
        spec: header.spec,
        scaling: Scaling { centre: vector("input.centre")?, scale: vector("input.scale")? },
        mean: networks.remove(0),
        draws: networks,
        training_disagreement: header.training_disagreement,
        calibration: header.calibration,
        origin: header.origin,
        prior: Prior {
            mean: DMatrix::from_row_slice(terms, outputs, &mean),
            covariance: covariance
                .chunks_exact(rows * columns)
                .map(|one| DMatrix::from_column_slice(rows, columns, one))
                .collect(),
        },
    };
    model.check()?;

    let (input, expected) = (vector("check.input")?, vector("check.features")?);
    let sized = input.len() == model.spec.inputs.len() && expected.len() == model.features();
    ensure!(
        sized
            && features_at(&model, &input)
                .iter()
                .zip(expected)
                .all(|(got, expected)| (got - expected).abs() < TOLERANCE),
        "it fails its known-answer check"
    );
    Ok(model)
}

/// Errors name the file.
pub fn read(path: &Path) -> Result<Model> {
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES as u64).read_to_end(&mut bytes));
    file.map_err(anyhow::Error::from).and_then(|_| decode(&bytes)).with_context(|| path.display().to_string())
}
