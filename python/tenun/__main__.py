from tenun._cli import main

main(prog_name="tenun")
