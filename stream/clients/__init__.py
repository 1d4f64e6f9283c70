"""What any process needs to reach a namespace, without the worker."""
