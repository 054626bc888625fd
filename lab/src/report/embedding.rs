//! The features of many samples in two dimensions, by principal components and by t-SNE (Joshi, 2020, section 8.3).

use nalgebra::DMatrix;

const PERPLEXITY: f64 = 30.0;
const EPOCHS: usize = 500;
/// Barnes and Hut's opening angle.
const THETA: f32 = 0.5;
/// With fewer samples there is no structure to see.
pub const MIN_SAMPLES: usize = 20;

/// `features` has a row for each sample. Returns the first two components, and the share of the variance in each.
pub fn principal(mut features: DMatrix<f64>) -> (Vec<[f64; 2]>, [f64; 2]) {
    features = features.clone().resize_horizontally(features.ncols().max(2), 0.0);
    features.column_iter_mut().for_each(|mut column| column.add_scalar_mut(-column.mean()));
    let svd = features.tr_mul(&features).svd(true, false);
    let components = svd.u.map_or(features.clone(), |axes| &features * axes);
    let share = |axis: usize| svd.singular_values[axis] / svd.singular_values.sum().max(1e-300);
    (components.row_iter().map(|row| [row[0], row[1]]).collect(), [share(0), share(1)])
}

/// It starts from the principal components, so that the picture is the same on every run and keeps their layout.
pub fn neighbourhoods(features: &DMatrix<f64>, principal: &[[f64; 2]]) -> Vec<[f64; 2]> {
    let rows: Vec<Vec<f32>> = features.row_iter().map(|row| row.iter().map(|value| *value as f32).collect()).collect();
    let spread = (principal.iter().map(|point| point[0].powi(2)).sum::<f64>() / rows.len() as f64).sqrt().max(1e-12);
    let start: Vec<f32> = principal.as_flattened().iter().map(|value| (1e-4 * value / spread) as f32).collect();
    let distance = |a: &Vec<f32>, b: &Vec<f32>| a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt();
    let points = bhtsne::tSNE::<f32, _, 2>::new(&rows)
        .perplexity(PERPLEXITY.min(rows.len() as f64 / 4.0) as f32)
        .epochs(EPOCHS)
        .initial_embedding(start)
        .barnes_hut(THETA, distance)
        .embedding();
    points.as_chunks::<2>().0.iter().map(|point| point.map(f64::from)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_keep_two_clusters_apart() {
        let features = DMatrix::from_fn(120, 6, |row, column| {
            (row % 2 * 5) as f64 + ((row * row + 13 * column * row) as f64).sin()
        });
        let (components, shares) = principal(features.clone());
        assert!(shares[0] > 0.9 && shares[1] < 0.05);
        for points in [neighbourhoods(&features, &components), components] {
            let distance = |a: usize, b: usize| (points[a][0] - points[b][0]).hypot(points[a][1] - points[b][1]);
            let nearest =
                |a: usize| (0..120).filter(|b| *b != a).min_by(|b, c| distance(a, *b).total_cmp(&distance(a, *c)));
            assert!((0..120).all(|row| nearest(row).unwrap() % 2 == row % 2));
        }
    }
}
