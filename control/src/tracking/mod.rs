//! The fourth stage: it computes what would make the predicted state follow the reference and cancel the residual.

pub(crate) mod anti_windup;
pub(crate) mod geometric;
pub(crate) mod geometric_gains;
pub(crate) mod governor;
pub(crate) mod model_reference;
pub(crate) mod period;
