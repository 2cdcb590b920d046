"""The task for each pool, which observes, plans and acts; and the election of the operator that runs them."""
