"""The experiment of Lee, Kim and Ro 2019, section 3: sentences with and without the visual word constraint."""
