// Sends an image to xcad-serve and prints the JSON that comes back.
//   c++ -std=c++17 client.cpp -lcurl -o client && ./client http://127.0.0.1:8000 lesion.jpg
#include <curl/curl.h>

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <sstream>
#include <string>

static size_t append(char* bytes, size_t size, size_t count, void* answer) {
    static_cast<std::string*>(answer)->append(bytes, size * count);
    return size * count;
}

int main(int argc, char** argv) {
    if (argc != 3) {
        std::cerr << "Usage: client URL IMAGE\n";
        return 2;
    }
    std::ostringstream file;
    if (!(file << std::ifstream(argv[2], std::ios::binary).rdbuf())) {
        std::cerr << argv[2] << " is empty or can't be read\n";
        return 1;
    }
    const std::string image = file.str(), url = std::string(argv[1]) + "/v1/diagnose";
    std::string answer;

    curl_global_init(CURL_GLOBAL_DEFAULT);
    CURL* curl = curl_easy_init();  // keep it for the next image, and the connection stays open
    curl_slist* headers = curl_slist_append(nullptr, "Content-Type: application/octet-stream");
    if (const char* token = std::getenv("XCAD_TOKEN")) {
        headers = curl_slist_append(headers, (std::string("Authorization: Bearer ") + token).c_str());
    }
    curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
    curl_easy_setopt(curl, CURLOPT_PROXY, "");  // a patient's image must not go through http_proxy
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, image.data());
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(image.size()));
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, append);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &answer);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, 60L);

    const CURLcode outcome = curl_easy_perform(curl);
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_slist_free_all(headers);
    curl_easy_cleanup(curl);
    curl_global_cleanup();

    if (outcome != CURLE_OK) {
        std::cerr << curl_easy_strerror(outcome) << '\n';
        return 1;
    }
    std::cout << answer << '\n';
    return status == 200 ? 0 : 1;  // anything else is no diagnosis, and "reason" says why
}
