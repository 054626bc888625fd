use dmrac_control::network::Network;
use rand::SeedableRng;

use super::*;

fn random(seed: u64) -> Xoshiro256PlusPlus {
    Xoshiro256PlusPlus::seed_from_u64(seed)
}

fn inputs(count: usize) -> Vec<f32> {
    (0..count).map(|index| 1.5 * (index as f32 * 0.77).sin()).collect()
}

#[test]
fn the_flight_network_agrees_with_plain_candle() -> Result<()> {
    for (width, widths) in [(9, vec![32, 8]), (12, vec![100, 200, 100]), (2, vec![7])] {
        let layers = Net::new(width, &widths, false, &mut random(1))?.mean()?;
        let x = inputs(width);
        let mut expected = Tensor::from_slice(&x, (1, width), &Device::Cpu)?;
        for layer in &layers {
            let all = Tensor::from_slice(&layer.values, (layer.inputs + 1, layer.outputs), &Device::Cpu)?;
            expected =
                (expected.matmul(&all.narrow(0, 0, layer.inputs)?)? + all.narrow(0, layer.inputs, 1)?)?.tanh()?;
        }
        let expected = expected.flatten_all()?.to_vec1::<f32>()?;
        let got = Network::new(&layers).forward(&x).to_vec();
        assert_eq!(got.len(), expected.len());
        assert!(got.iter().zip(expected).all(|(got, expected)| (got - expected).abs() < 2e-5), "{widths:?}");
    }
    Ok(())
}

#[test]
fn gradients_match_finite_differences() -> Result<()> {
    let objective = Objective { prior: 0.7, penalty: 0.05 };
    let loss = |features: &[f32]| {
        let misses: Vec<f32> = features.iter().zip(inputs(features.len())).map(|(got, wanted)| got - wanted).collect();
        (misses.iter().map(|miss| miss * miss / 2.0).sum(), misses)
    };
    // The divergence from the prior, less its constant. In the first layer each row's variance is at its best value.
    let divergence = |values: &[f32], layer: &Parameters| {
        let (means, roots) = values.split_at(layer.means());
        let energy: Vec<f32> =
            (0..means.len()).map(|at| means[at].powi(2) + roots.get(at).map_or(0.0, |root| root.powi(4))).collect();
        let of_row = |row: &[f32]| match layer.inputs {
            3 if !roots.is_empty() => {
                (row.len() as f32 + CONFIDENCE) / 2.0 * (row.iter().sum::<f32>() + CONFIDENCE * 0.49).ln()
            }
            _ => row.iter().sum::<f32>() / (2.0 * 0.49),
        };
        energy.chunks(layer.outputs).map(of_row).sum::<f32>() - roots.iter().map(|root| (root * root).ln()).sum::<f32>()
    };
    for bayesian in [false, true] {
        let net = Net::new(3, &[5, 4], bayesian, &mut random(2))?;
        for layer in &net.layers {
            update_values(&layer.values, |values| values[layer.means()..].fill(0.4))?;
        }
        let evaluate = || net.gradients(inputs(18), loss, objective, &mut random(3));
        for (layer, gradient) in net.layers.iter().zip(evaluate()?.1) {
            for (index, gradient) in gradient.into_iter().enumerate() {
                let moved = |by: f32| -> Result<f32> {
                    update_values(&layer.values, |values| values[index] += by)?;
                    Ok(evaluate()?.0
                        + objective.penalty * with_values(&layer.values, |all| Ok(divergence(all, layer)))?)
                };
                let slope = (moved(0.01)? - moved(-0.02)?) / 0.02;
                moved(0.01)?;
                assert!((slope - gradient).abs() < 0.005 + 0.005 * gradient.abs(), "{slope} against {gradient}");
            }
        }
    }
    Ok(())
}
