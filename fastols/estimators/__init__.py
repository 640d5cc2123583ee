"""From states to a ``Fitted``: one module for each estimator, and the covariances."""
