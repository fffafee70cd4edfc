#!/usr/bin/python3
"""Run rdma-core's Python suite, one forked process per test.

usage: run.py [--suite DIRECTORY] [--only REGEX] [--timeout SECONDS] --dev DEVICE [--gid N]

The suite is Debian's, unless --suite names the tests/ of an rdma-core tree.
Each test gets a line: its name, its verdict and the reason, separated by tabs.
Tracebacks go to standard error.
"""
import argparse
import glob
import gzip
import os
import re
import select
import signal
import sys
import tempfile
import unittest

SUITE = '/usr/share/doc/rdma-core/tests'
HARDWARE = 'test_(mlx5|efa|cuda)'


def unpack(suite, top, device):
    """Copy the suite, which is partly compressed, to a package in top, less the files for other hardware."""
    os.mkdir(f'{top}/tests')
    for source in glob.glob(f'{suite}/*.py*'):
        name = os.path.basename(source).removesuffix('.gz')
        hardware = re.match(HARDWARE, name)
        if not hardware or device.startswith(hardware[1]):
            opener = gzip.open if source.endswith('.gz') else open
            with opener(source, 'rb') as packed, open(f'{top}/tests/{name}', 'wb') as out:
                out.write(packed.read())
    sys.path[:0] = [top, f'{top}/tests']


def flatten(suite):
    for test in suite:
        yield from flatten(test) if isinstance(test, unittest.TestSuite) else [test]


def load():
    from args_parser import parser
    parser.parse_args()
    import tests
    return {test.id(): test for module in tests.__test_modules__
            for test in flatten(unittest.defaultTestLoader.loadTestsFromModule(module))}


def run(test):
    result = unittest.TestResult()
    unittest.TestSuite([test]).run(result)
    for verdict, found in ('error', result.errors), ('fail', result.failures), ('skip', result.skipped):
        if found:
            text = found[0][1]
            if verdict != 'skip':
                print(f'== {test.id()}\n{text}', file=sys.stderr, flush=True)
            return verdict + '\t' + ' '.join(text.strip().split('\n')[-1].split())[:200]
    return 'pass\t'


def run_forked(test, timeout):
    """Run a test in a process group of its own, and end all that it started."""
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        os.setsid()
        os.dup2(2, 1)
        os.write(writer, run(test).encode())
        os._exit(0)
    os.close(writer)
    answered = select.select([reader], [], [], timeout)[0]
    answer = os.read(reader, 4096).decode() if answered else 'timeout\t'
    os.close(reader)
    os.killpg(pid, signal.SIGKILL)
    status = os.waitpid(pid, 0)[1]
    return answer or f'error\tthe process died, with wait status {status}'


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument('--suite', default=SUITE)
    parser.add_argument('--only', default='')
    parser.add_argument('--timeout', type=int, default=60)
    options, sys.argv[1:] = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as top:
        unpack(options.suite, top, sys.argv[sys.argv.index('--dev') + 1])
        for name, test in load().items():
            if re.search(options.only, name):
                print(name.removeprefix('tests.'), run_forked(test, options.timeout), sep='\t', flush=True)


if __name__ == '__main__':
    main()
