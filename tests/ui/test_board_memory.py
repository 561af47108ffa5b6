from orchestrator.ui import memory


def test_each_refresh_measures_a_few_and_all_get_their_turn():
    asked = []

    def measure(container):
        asked.append(container)
        return 7

    running = dict.fromkeys(map(str, range(200)), measure)
    samples = memory.Memory()
    for number in range(1, 200 // memory.AT_ONCE + 1):
        samples.refresh(running).result()
        assert len(asked) == number * memory.AT_ONCE
    assert {samples.of(each) for each in running} == {7}
    samples.refresh({}).result()
    assert samples.of("0") is None
