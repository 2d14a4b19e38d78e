from oneshot_dist.cli.main import app

app(prog_name="oneshot")
