jaffle:
  target: test
  outputs:
    test:
      type: duckdb
      path: warehouse.duckdb
      settings:
        autoinstall_known_extensions: false
