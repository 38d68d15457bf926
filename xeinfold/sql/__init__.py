"""Finding folds in DataFusion's plans. `xeinfold.sql_bridge` is the way in."""
