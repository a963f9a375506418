"""The similarity of documents, from the words that they share."""

import numpy as np
from scipy.sparse import csr_matrix


def bags(documents, vocabulary):
    words = [vocabulary[word] for document in documents for word in set(document.split())]
    starts = np.cumsum([0] + [len(set(document.split())) for document in documents])
    return csr_matrix((np.ones(len(words)), words, starts), shape=(len(documents), len(vocabulary)))


def shared_words(documents, vocabulary):
    matrix = bags(documents, vocabulary)
    return (matrix @ matrix.T).toarray()


def vocabulary_of(documents):
    return {word: number for number, word in enumerate(sorted(set(" ".join(documents).split())))}


def read_vocabulary(text):
    return {word: number for number, word in enumerate(text.splitlines(), 1)}


def test_nothing_in_common():
    documents = ["red fox", "blue whale"]
    assert shared_words(documents, vocabulary_of(documents))[0, 1] == 0


def test_one_in_common():
    documents = ["red fox", "red panda"]
    assert shared_words(documents, vocabulary_of(documents))[0, 1] == 1


def test_saved_word_list():
    vocabulary = read_vocabulary("\n".join(f"w{number}" for number in range(1000)))
    documents = ["w1 w554 w20", "w999 w7"]
    assert shared_words(documents, vocabulary).shape == (2, 2)


def test_repeats_count_once():
    documents = ["tick tick tock", "tick"]
    assert shared_words(documents, vocabulary_of(documents))[0, 0] == 2
