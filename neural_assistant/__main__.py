from neural_assistant.cli.main import run

run()
