"""The page's tabs, each with its panel of controls."""
