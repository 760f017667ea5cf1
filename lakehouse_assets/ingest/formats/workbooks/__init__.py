"""Reading xlsx, xls and ods workbooks."""
