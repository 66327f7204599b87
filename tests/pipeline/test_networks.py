import re

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from xcad.errors import DataError
from xcad.lexicon import BOUNDARY, Lexicon, join_words
from xcad.taxonomy import Taxonomy
from xcad.writing import writer_for
from xcad_training.diagnosis import Diagnosis, DiagnosisNetwork, TaxonomyDecoder
from xcad_training.grammar import Grammar
from xcad_training.justifier import GrammarMasks
from xcad_training.losses import TaxonomyLoss
from xcad_training.recipe import DiagnosisNetworkOptions
from xcad_training.recipe_files import load_recipe
from xcad_training.word_constraint import SentenceClassifier, findings_loss, pretrain

OPTIONS = DiagnosisNetworkOptions(encoder="test_resnet", depth=8, hidden=6, embedding=4, attention=5)
RECIPE = load_recipe("dermoscopy").model_dump()
TAXONOMY, LEXICON = Taxonomy(RECIPE["taxonomy"]), Lexicon(RECIPE["lexicon"])
GRAMMAR = Grammar(LEXICON, TAXONOMY)

shapes = st.recursive(st.just([]), lambda children: st.lists(children, min_size=1, max_size=3), max_leaves=6)
choices = st.tuples(*(st.integers(0, len(values) - 1) for values in GRAMMAR.values.values()))


def tree_of(shape, prefix="N"):
    return [
        {"code": f"{prefix}{i}", "name": "", "children": tree_of(child, f"{prefix}{i}")}
        for i, child in enumerate(shape)
    ]


def facts_of(chosen):
    return {(subject, values[choice]) for (subject, values), choice in zip(GRAMMAR.values.items(), chosen, strict=True)}


def text_of(words):
    return join_words(GRAMMAR.vocabulary[word] for word in words if word != BOUNDARY)


@settings(max_examples=15)
@given(st.lists(shapes, min_size=2, max_size=3))
@torch.no_grad()
def test_batched_levels_equal_a_walk_down_each_path_alone(shape):
    taxonomy = Taxonomy(tree_of(shape))
    torch.manual_seed(0)
    network = DiagnosisNetwork(OPTIONS, taxonomy).eval()
    features, log_nodes, attention, *_ = network(torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8))
    assert log_nodes[:, taxonomy.leaves].exp().sum(1) == pytest.approx([1, 1], abs=1e-5)
    for leaf in taxonomy.leaves:
        pooled, hidden, memory = network.decoder.start(features[1:], 1)
        total = 0
        for node in taxonomy.path(leaf):
            parent, legal = taxonomy.nodes[node].parent, torch.zeros(1, len(taxonomy.nodes))
            legal[0, taxonomy.children[parent]] = 1
            logs, alpha, _, hidden, memory = network.decoder.step(
                features[1:], pooled, hidden, memory, torch.tensor([parent]), legal
            )
            total += logs[0, 0, node].item()
            assert torch.allclose(attention[1][taxonomy.decided_at(node)], alpha[0, 0], atol=1e-5)
        assert log_nodes[1, leaf].item() == pytest.approx(total, abs=1e-5)


@torch.no_grad()
def test_a_step_is_the_paper_s_equations_as_printed():
    torch.manual_seed(0)
    decoder, x = TaxonomyDecoder(OPTIONS, 3).eval(), torch.rand(9, 8)
    pooled, h, c = decoder.start(x[None], 1)
    got = decoder.step(x[None], pooled, h, c, torch.tensor([0]), torch.tensor([[0.0, 1, 1]]))

    h, c = h[0, 0], c[0, 0]
    beta = decoder.w_ca((decoder.w_cax(x.mean(0) + x.amax(0)) + decoder.w_cah(h)).tanh()).sigmoid()
    alpha = decoder.w_sa((decoder.w_sax(beta * x) + decoder.w_sah(h)).tanh())[:, 0].softmax(0)
    z = (alpha[:, None] * (beta * x)).sum(0)
    i, f, o, g = decoder.lstm.gates(torch.cat([decoder.embedding.weight[0], z, h])).chunk(4)
    h = o.sigmoid() * (f.sigmoid() * c + i.sigmoid() * g.tanh()).tanh()
    assert torch.allclose(got.attention[0, 0], alpha, atol=1e-6)
    assert torch.allclose(got.log_conditional[0, 0].exp(), torch.tensor([0, *decoder.w_o(h)[1:].softmax(0)]), atol=1e-6)


def test_the_hierarchical_loss_minds_a_wrong_branch_more_than_a_wrong_sibling():
    def loss(weight, wrong):
        log_nodes = torch.full((1, len(TAXONOMY.nodes)), -30.0)
        log_nodes[0, [TAXONOMY.leaves[0], TAXONOMY.leaves[TAXONOMY.codes.index(wrong)]]] = np.log(0.5)
        diagnosis = Diagnosis(None, log_nodes, None, [])
        return TaxonomyLoss(TAXONOMY, torch.full((7,), 1 / 7), weight)(diagnosis, torch.tensor([0])).item()

    assert loss(0, "NV") == pytest.approx(np.log(2)) == loss(0, "DF")
    assert loss(1, "NV") - np.log(2) == pytest.approx(1 - 1.5 / np.sqrt(1.5 * 2), abs=1e-6)
    assert loss(1, "DF") > loss(1, "NV")


@given(chosen=choices, seed=st.integers(0, 10**6))
def test_the_masks_make_a_true_whole_sentence_of_any_logits(chosen, seed):
    masks, random = GrammarMasks(GRAMMAR), torch.Generator().manual_seed(seed)
    enabled, candidates = masks.start(masks.facts(torch.tensor([chosen])))
    words = []
    for _ in range(GRAMMAR.steps):
        word, candidates = masks.choose(
            50 * torch.randn(1, len(GRAMMAR.vocabulary), generator=random), enabled, candidates
        )
        words.append(int(word))
    sentence = text_of(words)
    assert LEXICON.read_back(sentence) == facts_of(chosen)
    assert words[-1] == BOUNDARY and sentence.endswith(".") and sentence.count(".") == 1
    assert not re.search(r"\b(a (?!uni)[aeiou]|an [^aeiou])", sentence)


@given(chosen=choices, seed=st.integers(0, 10**6))
def test_the_masks_allow_every_training_sentence(chosen, seed):
    masks, words = GrammarMasks(GRAMMAR), GRAMMAR.compose(chosen, np.random.default_rng(seed))
    assert LEXICON.read_back(text_of(words)) == facts_of(chosen) and len(text_of(words).split()) >= 10
    enabled, candidates = masks.start(masks.facts(torch.tensor([chosen])))
    for wanted in words:
        word, candidates = masks.choose(torch.eye(len(GRAMMAR.vocabulary))[[wanted]], enabled, candidates)
        assert int(word) == wanted


def test_phrases_that_begin_alike_allow_the_true_sentences_and_no_others():
    lexicon = {
        "templates": ["a {edge} {diagnosis}", "a {hedge} {diagnosis}, {edge}"],
        "wordings": {"hedge": ["very", "very very"]},
        "attributes": {"edge": {"sharp": ["very sharp", "crisp"], "soft": ["very soft"]}},
        "diagnoses": {"N0": ["very odd mole"], "N1": ["very odd wart"]},
    }
    grammar = Grammar(Lexicon(lexicon), Taxonomy(tree_of([[], []])))
    masks, preferences = GrammarMasks(grammar), torch.eye(len(grammar.vocabulary))

    def endings(enabled, candidates):
        chosen = (masks.choose(logits[None], enabled, candidates) for logits in preferences)
        for word, following in {int(word): following for word, following in chosen}.items():
            yield from [[]] if word == BOUNDARY else ([word, *rest] for rest in endings(enabled, following))

    said = endings(*masks.start(masks.facts(torch.tensor([[1, 0]]))))
    assert {join_words(grammar.vocabulary[word] for word in words) for words in said} == {
        "A very soft very odd mole",
        "A very very odd mole, very soft",
        "A very very very odd mole, very soft",
    }


def written(lexicon, grammar, chosen, seed=0):
    words = grammar.compose(chosen, np.random.default_rng(seed))
    return writer_for(lexicon)(tuple(grammar.vocabulary[word] for word in words if word != BOUNDARY))


@given(chosen=choices, seed=st.integers(0, 10**6))
def test_the_shipped_sentences_have_ordinary_spaces(chosen, seed):
    assert written(LEXICON, GRAMMAR, chosen, seed) == text_of(GRAMMAR.compose(chosen, np.random.default_rng(seed)))


@pytest.mark.parametrize(
    ("template", "phrase", "sentence"),
    [
        ("a {diagnosis} ({size}), and/or 50%!", "under 0.5 cm", "A mole (under 0.5 cm), and/or 50%!"),
        ('l\u2019image: "{size}"\n {diagnosis}.', "1,5 cm", 'L\u2019image: "1,5 cm" mole.'),
        ("{size}, {diagnosis}", "त्वचा ठीक", "त्वचा ठीक, mole"),
        ("{size}{diagnosis}-like", "small", "Small mole -like"),
    ],
)
def test_a_sentence_is_spaced_as_its_lexicon_is_and_still_reads_back(template, phrase, sentence):
    subjects = {"attributes": {"size": {"S": [phrase], "L": ["large"]}}, "diagnoses": {"N0": ["mole"], "N1": ["wart"]}}
    lexicon = Lexicon({"templates": [template], "wordings": {}} | subjects)
    assert written(lexicon, Grammar(lexicon, Taxonomy(tree_of([[], []]))), (0, 0)) == sentence
    assert lexicon.read_back(sentence) == {("size", "S"), ("diagnosis", "N0")}


def test_reading_back_tells_a_term_from_its_opposite():
    assert LEXICON.read_back("An asymmetric pattern; melanoma.") == {("symmetry", "asymmetric"), ("diagnosis", "MEL")}
    assert LEXICON.read_back("Overall symmetry and overall asymmetry") == {
        ("symmetry", v) for v in ("symmetric", "asymmetric")
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"templates": ["{symmetry} in {diagnosis}."]}, "must name each"),
        ({"templates": ["{symmetry} {hunch} {diagnosis}."]}, "has {hunch}, which is no attribute or wording"),
        ({"diagnoses": {"MEL": ["melanoma"]}}, "must be the taxonomy's"),
        ({"wordings": {"verdict": ["a sharp edge suggests"]}}, "would also read as border: sharp"),
        ({"wordings": {"verdict": []}}, "no phrase"),
    ],
)
def test_a_lexicon_that_could_contradict_itself_is_refused(change, message):
    with pytest.raises(DataError, match=message):
        Grammar(Lexicon(RECIPE["lexicon"] | change), TAXONOMY)


def test_the_word_constraint_reads_findings_and_sends_its_gradient_to_the_words_alone():
    random, sizes = np.random.default_rng(0), [len(values) for values in GRAMMAR.values.values()]
    chosen = torch.from_numpy(random.integers(sizes, size=(400, len(sizes))))
    sentences, findings = torch.tensor([GRAMMAR.compose(row, random) for row in chosen.tolist()]), chosen[:, :-1]
    torch.manual_seed(0)
    reader = pretrain(SentenceClassifier(len(GRAMMAR.vocabulary), sizes[:-1]), sentences[:300], findings[:300], 150)
    assert (
        torch.stack([logits.argmax(1) for logits in reader.read(sentences[300:])], 1) == findings[300:]
    ).float().mean() > 0.97
    logits = torch.randn(4, GRAMMAR.steps, len(GRAMMAR.vocabulary), requires_grad=True)
    findings_loss(reader(logits.softmax(-1), sentences[:4]), findings[:4]).backward()
    assert logits.grad.abs().sum() > 0
    assert not any(parameter.requires_grad for parameter in reader.parameters())


@torch.no_grad()
def test_the_diagnosis_network_compiles_as_one_graph():
    torch.manual_seed(0)
    network, pixels = DiagnosisNetwork(OPTIONS, TAXONOMY).eval(), torch.randint(256, (2, 64, 64, 3))
    compiled, eager = torch.compile(network.forward, fullgraph=True, backend="eager")(pixels), network(pixels)
    assert torch.equal(compiled.log_nodes, eager.log_nodes) and torch.equal(compiled.summary, eager.summary)
