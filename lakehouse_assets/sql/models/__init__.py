"""SQL as the function of a view: a folder of files, a dbt project, or a materialized view."""
