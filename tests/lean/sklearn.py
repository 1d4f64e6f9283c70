"""XGBoost loads scikit-learn if it can, which is a quarter of a worker's start. Only training needs it."""

raise ImportError("The tests start this command without scikit-learn.")
