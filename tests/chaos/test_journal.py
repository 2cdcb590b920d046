from dataclasses import replace

import msgspec

from chaos import journal
from chaos.records import Run


def test_a_run_is_its_last_whole_entry(tmp_path):
    account = journal.FileJournal(tmp_path)
    first, second = Run(1, 1, 7, "quick", 10, 1.0), Run(2, 2, 7, "quick", 10, 3.0)
    for run in (first, replace(first, ended=2.0), second):
        account.append(msgspec.json.encode(run))
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes() + b'{"key":2,"jo')

    assert journal.runs(account) == [replace(first, ended=2.0), second]
