from lakehouse_assets.cli.main import main

main(prog_name="lakehouse")
