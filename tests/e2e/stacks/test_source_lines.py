from harness import functions


def test_source_is_kept_as_it_was_at_the_death_and_masked(project, mode):
    script = project.write(
        "script.py",
        """
        import ctypes

        def connect(**how):
            ctypes.string_at(
                0,  # nothing is there
            )

        connect(password="k7Qw93zzLp")
        """,
    )
    project.run("python", script, options=mode)
    script.write_text("edited = True\n" * 9)
    stack = project.whydied("show").death["stack"]
    assert [frame["code"] for frame in stack if frame["file"] == str(script)] == [
        "ctypes.string_at(0)",
        'connect(password="<secret>")',
    ]
    assert b"k7Qw93zzLp" not in project.stored_bytes()


def test_frames_whose_names_are_not_ascii(project):
    project.write(
        "日本/café.py",
        """
        import ctypes, threading
        def größe(n): ctypes.string_at(n)
        def start(): sorted([8], key=größe)
        threading.Thread(target=start).start()
        threading.Event().wait()
        """,
    )

    death = project.run("python", "日本/café.py").death

    own = [frame for frame in death["stack"] if (frame["file"] or "").endswith("日本/café.py")]
    assert [(frame["function"], frame["line"]) for frame in own] == [("größe", 2), ("start", 3)]
    assert own[0]["values"] == {"n": "8"}
    assert death["stack"].index(own[1]) - death["stack"].index(own[0]) > 1, "sorted() is between them"
    assert functions(death["threads"][0]["stack"], "python")[-1] == "<module>"
