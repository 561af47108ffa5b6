def test_a_seed_can_write_to_a_volume_wherever_the_image_lets_its_user(tree):
    seed = {"run": "python manage.py seed && touch /var/tmp/avatar"}
    tree.contract(app={"user": "4321", "volumes": ["media:/var/tmp"]}, seed=seed)

    assert tree.up()["userPathReady"]
    assert tree.sh("stat -c %u /var/tmp/avatar") == "4321"
