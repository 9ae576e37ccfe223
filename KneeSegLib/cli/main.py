"""The entry point: run one command, and convert exceptions to messages and exit statuses."""

import io
import logging
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing, nullcontext

from KneeSegLib.cli.arguments import build_parser
from KneeSegLib.cli.display import TerminalLogHandler, replace_parameters_with_flags
from KneeSegLib.core.failures import describe_exception, save_failure_log
from KneeSegLib.core.progress import Progress, TerminalProgress, ignore_progress
from KneeSegLib.core.threads import configure_process, get_thread_limit_environment
from KneeSegLib.core.worker_protocol import run_worker

_EXIT_INTERRUPTED, _EXIT_BROKEN_PIPE = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: the process's arguments), and return its exit status."""
    parser = build_parser()
    args = parser.parse_args(argv)
    if args.threads is not None:
        if args.threads < 1:
            parser.error(f"--threads must be at least 1, got {args.threads}")
        os.environ.update(get_thread_limit_environment(args.threads))
    if argv is None:
        configure_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    library_logger, log_handler = logging.getLogger("KneeSegLib"), TerminalLogHandler(args.flags)
    library_logger.addHandler(log_handler)
    try:
        return _run_as_worker(args) if args.worker else _run_in_terminal(args)
    finally:
        library_logger.removeHandler(log_handler)


def _run_as_worker(args: Namespace) -> int:
    return run_worker(
        lambda progress: print(*_run_command(args, progress), sep="\n"),
        lambda error: save_failure_log(describe_exception(error)),
    )


def _run_in_terminal(args: Namespace) -> int:
    try:
        with nullcontext(ignore_progress) if args.quiet else closing(TerminalProgress()) as progress:
            lines = _run_command(args, progress)
        for line in lines:
            print(replace_parameters_with_flags(line, args.flags), flush=True)
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except BrokenPipeError:
        # The reader of standard output has exited, as `head` does. Python flushes the stream again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_BROKEN_PIPE
    except Exception as error:
        failure = save_failure_log(describe_exception(error))
        print(f"kneeseg: {replace_parameters_with_flags(failure.message, args.flags)}", file=sys.stderr)
        return failure.exit_status
    return 0


def _run_command(args: Namespace, progress: Progress) -> list[str]:
    # Imported here, because the thread limits must be set first.
    import SimpleITK as sitk

    from KneeSegLib.cli.commands import COMMANDS

    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    return COMMANDS[args.command](args, progress)
