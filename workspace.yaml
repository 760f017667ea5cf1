load_from:
  - python_module:
      module_name: lakehouse_assets.definitions
      attribute: defs
      location_name: shop
